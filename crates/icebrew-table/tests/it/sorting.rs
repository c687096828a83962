use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use icebrew_table::sorted_order;
use rand::prelude::*;

/// Texts share long starts and numbers most of their bytes, so that few bytes decide the order.
#[test]
fn rows_sort_as_their_values_do_and_equal_ones_keep_their_order() {
    for seed in 0..300 {
        let mut random = StdRng::seed_from_u64(seed);
        let (start, longest) = ("x".repeat(random.random_range(0..40)), random.random_range(1..50));
        let (spread, nulls) = (1_i64 << random.random_range(0..62), [0.0, 0.2].choose(&mut random).copied().unwrap());
        let mut rows = Vec::new();
        for _ in 0..random.random_range(0..300) {
            let end: String = (0..random.random_range(0..longest))
                .map(|_| if random.random_bool(0.9) { 'a' } else { *['\0', 'b', 'é'].choose(&mut random).unwrap() })
                .collect();
            let text = (!random.random_bool(nulls)).then(|| start.clone() + &end);
            let number = (!random.random_bool(nulls)).then(|| random.random_range(-spread / 8..=spread));
            rows.extend(std::iter::repeat_n((text, number), random.random_range(1..3)));
        }
        if seed % 10 == 0 {
            rows.sort();
        }
        let texts: ArrayRef = Arc::new(rows.iter().map(|(text, _)| text.as_deref()).collect::<StringArray>());
        let numbers: ArrayRef = Arc::new(rows.iter().map(|(_, number)| *number).collect::<Int64Array>());
        let text = |row: u32| (rows[row as usize].0.is_none(), &rows[row as usize].0);
        let number = |row: u32| (rows[row as usize].1.is_none(), rows[row as usize].1);

        let mut expected = Vec::from_iter(0..rows.len() as u32);
        expected.sort_by_key(|&row| (text(row), number(row), row));
        assert_eq!(sorted_order(&[texts.clone(), numbers.clone()]).unwrap().values()[..], expected, "seed {seed}");
        expected.sort_by_key(|&row| (number(row), text(row), row));
        assert_eq!(sorted_order(&[numbers, texts]).unwrap().values()[..], expected, "seed {seed}");
    }
}
