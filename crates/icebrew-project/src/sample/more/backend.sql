-- The tables that backend.conf copies: psql "$BACKEND_URL" -f more/backend.sql
CREATE TABLE products (
  sku text, country char(2), brand text, price numeric(10, 2), list_price numeric(10, 2),
  updated_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (sku, country)
);
INSERT INTO products
SELECT format('H-%s', lpad(number::text, 9, '0')), country, format('brand-%s', number % 7), 20 + number % 50,
  20 + number % 50 + number % 3 * 5, DATE 'FIRST_DAY' - 30
FROM generate_series(1, 200) AS number, unnest(ARRAY['SE', 'PL', 'FR', 'GR', 'GB', 'ES']) AS country;

CREATE TABLE stock (sku text, country char(2), depot int, units int);
INSERT INTO stock SELECT sku, country, depot, ascii(right(sku, 1)) % 5 * depot FROM products, generate_series(1, 2) AS depot;
