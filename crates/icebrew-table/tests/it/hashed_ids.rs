use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeListArray, LargeListArray, ListArray};
use arrow::datatypes::Int64Type;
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
