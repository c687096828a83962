//! The example shop's events, about 0.9 kB each.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

/// Each type's screen, and its share of the events in percent.
const TYPES: [(&str, &str, u32); 10] = [
    ("list_viewed", "category", 23),
    ("list_clicked", "category", 15),
    ("product_viewed", "product", 25),
    ("cart_added", "product", 6),
    ("cart_removed", "basket", 2),
    ("favourite_added", "product", 3),
    ("searched", "results", 9),
    ("ordered", "thanks", 2),
    ("banner_shown", "start", 7),
    ("heartbeat", "category", 8),
];
const CLIENTS: [(&str, &str); 3] = [
    ("Android", "Hearth/8.2 (Android 15; Pixel 8a; build 82114) okhttp/4.12.0"),
    ("iOS", "Hearth/8.2 (iPhone16,1; iOS 18.3; Scale/3.00) CFNetwork/3826.400.120"),
    ("Web", "Mozilla/5.0 (X11; Linux x86_64; rv:134.0) Gecko/20100101 Firefox/134.0"),
];
const PLACES: [(&str, &str, &str); 6] = [
    ("SE", "Malmö", "sv-SE"),
    ("PL", "Łódź", "pl-PL"),
    ("FR", "Besançon", "fr-FR"),
    ("GR", "Θεσσαλονίκη", "el-GR"),
    ("GB", "Leeds", "en-GB"),
    ("ES", "Cádiz", "es-ES"),
];
const COLOURS: [Option<&str>; 4] = [Some("oak"), Some("white"), Some("moss"), None];
const SEARCHES: [&str; 7] = ["oak table", "lampe à poser", "kubek", "24\" mirror", "χαλί", "linen", "teapot 🫖"];

pub(super) struct Shop {
    random: SmallRng,
    visitors: f64,
    products: f64,
}

impl Shop {
    pub(super) fn new(seed: u64, events_per_day: u64) -> Self {
        let size = |events_each: u64| (events_per_day / events_each).max(40) as f64;
        Self { random: SmallRng::seed_from_u64(seed), visitors: size(14), products: size(9) }
    }

    pub(super) fn event(&mut self, millis: i64) -> String {
        let &(kind, screen, _) = TYPES.choose_weighted(&mut self.random, |(.., share)| *share).unwrap_or(&TYPES[0]);
        let visitor = self.popular(self.visitors, 2);
        let ((platform, agent), (country, city, locale)) =
            (CLIENTS[visitor as usize % 3], PLACES[visitor as usize / 3 % 6]);
        let id = uuid::Builder::from_random_bytes(self.random.random()).into_uuid();
        let (page, last_page): (u16, u16) = self.random.random();
        let experiment = |name: &str, bit: u32| json!({ "name": name, "arm": if visitor >> bit & 1 == 0 { "control" } else { "new" } });
        json!({
            "id": id.to_string(),
            "type": kind,
            "sent_at": millis,
            "internal": self.random.random_ratio(1, 250),
            "visitor": {
                "device": format!("{:016x}", scramble(visitor)),
                "account": (!visitor.is_multiple_of(5)).then_some(700_000 + visitor),
                "session": format!("s{:x}", scramble(visitor ^ (millis as u64 / 2_400_000) << 32) >> 20),
                "consent": { "analytics": true, "adverts": visitor.is_multiple_of(2) },
            },
            "client": {
                "platform": platform,
                "locale": locale,
                "agent": agent,
                "viewport": { "width": 360 + visitor % 7 * 30, "height": 780, "density": 2.75 },
            },
            "place": { "country": country, "city": city },
            "experiments": [experiment("sorting", 0), experiment("free-delivery", 1), experiment("gallery", 2)],
            "screen": {
                "name": screen,
                "url": format!("https://hearth.example/{locale}/{screen}/{page}?campaign=winter&order=relevance"),
                "came_from": format!("https://hearth.example/{locale}/category/{last_page}"),
            },
            "details": self.details(kind),
        })
        .to_string()
    }

    fn details(&mut self, kind: &str) -> Value {
        match kind {
            "list_viewed" => {
                json!({ "items": (0..self.random.random_range(2..9)).map(|slot| self.item("slot", slot)).collect::<Value>() })
            }
            "list_clicked" => {
                let slot = self.random.random_range(0..48);
                json!({ "items": [self.item("slot", slot)] })
            }
            "ordered" => json!({
                "order": self.random.random_range(1_u64 << 60..1 << 62),
                "items": (0..self.random.random_range(1..5)).map(|slot| self.item("slot", slot)).collect::<Value>(),
            }),
            "searched" => {
                json!({ "text": SEARCHES.choose(&mut self.random), "hits": self.random.random_range(0..400) })
            }
            "banner_shown" | "heartbeat" => json!({ "visible_ms": self.random.random_range(0..30_000) }),
            _ => json!({ "item": self.item("photos", 4), "colour": COLOURS.choose(&mut self.random) }),
        }
    }

    fn item(&mut self, key: &str, value: u32) -> Value {
        let product = self.popular(self.products, 3);
        let cents = 199 + scramble(product) % 90_000;
        let (sku, range) = (format!("H-{:09}", scramble(product) % 1_000_000_000), format!("range-{}", product % 300));
        json!({ "sku": sku, "range": range, "price": cents as f64 / 100.0, key: value })
    }

    /// One of `count`, with low numbers far more likely.
    fn popular(&mut self, count: f64, skew: i32) -> u64 {
        (count * self.random.random::<f64>().powi(skew)) as u64
    }
}

fn scramble(number: u64) -> u64 {
    SmallRng::seed_from_u64(number).random()
}
