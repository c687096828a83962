use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeListArray, Int64Array, LargeListArray, ListArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use icebrew_core::Fingerprint;
use icebrew_table::HashedIds;

#[test]
fn an_id_is_found_in_every_kind_of_list() {
    let salt = Fingerprint::of(&"salt");
    let ids = HashedIds::new(salt, [HashedIds::hash(salt, "7").as_str()]).unwrap();
    let rows = || [Some([Some(1), Some(7)]), None, Some([Some(17), None])];
    let lists: [ArrayRef; 3] = [
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(rows())),
        Arc::new(LargeListArray::from_iter_primitive::<Int64Type, _, _>(rows())),
        Arc::new(FixedSizeListArray::from_iter_primitive::<Int64Type, _, _>(rows(), 2)),
    ];
    for list in lists {
        assert_eq!(Vec::from_iter(&ids.rows_in(&list).unwrap()), [true, false, false], "{}", list.data_type());
    }
}

#[test]
fn an_id_is_found_in_each_row_of_a_run_whatever_its_type() {
    let salt = Fingerprint::of(&"salt");
    let ids = HashedIds::new(salt, ["-7", "0"].map(|id| HashedIds::hash(salt, id)).iter().map(String::as_str)).unwrap();
    let numbers = Int64Array::from(vec![Some(-7), Some(-7), Some(7), Some(7), None, Some(0), None, Some(-7)]);
    for data_type in [DataType::Int16, DataType::Int32, DataType::Int64, DataType::Float64, DataType::Utf8View] {
        let found = ids.rows_in(&cast(&numbers, &data_type).unwrap()).unwrap();
        assert_eq!(Vec::from_iter(found.set_indices()), [0, 1, 5, 7], "{data_type}");
    }
}
