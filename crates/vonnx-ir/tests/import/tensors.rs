//! Every way in which a file can spell a tensor.

use bytes::Bytes;
use vonnx_ir::DType::{self, *};
use vonnx_ir::{Attribute, import};

use crate::inspect::{assert_refused, data, fixture, listing, load, value};
use crate::write::*;

/// 1, 0 and -2, or for powers of two 1, 0.5 and 2.
fn expected_bytes(dtype: DType) -> Vec<u8> {
    let bits: [u64; 3] = match dtype {
        I2 | U2 => return vec![0x21],
        I4 | U4 => return vec![0x01, 0x0e],
        F4E2M1 => return vec![0x02, 0x0c],
        F8E4M3FN => [0x38, 0, 0xc0],
        F8E4M3FNUZ => [0x40, 0, 0xc8],
        F8E5M2 => [0x3c, 0, 0xc0],
        F8E5M2FNUZ => [0x40, 0, 0xc4],
        F8E8M0 => [127, 126, 128],
        Bool => [1, 0, 1],
        F16 => [0x3c00, 0, 0xc000],
        BF16 => [0x3f80, 0, 0xc000],
        F32 => [1f32, 0.0, -2.0].map(|x| x.to_bits().into()),
        F64 => [1f64, 0.0, -2.0].map(f64::to_bits),
        _ => [1, 0, -2i64 as u64],
    };
    bits.iter().flat_map(|x| x.to_le_bytes().into_iter().take(dtype.bits() / 8)).collect()
}

#[test]
fn every_type_loads_from_raw_data_and_from_its_list() {
    let graph = import::load(&fixture("encodings.onnx")).unwrap();
    for dtype in DType::ALL {
        for encoding in ["raw", "listed"] {
            let tensor = value(&graph, &format!("{}.{encoding}", dtype as i64)).constant.as_ref().unwrap();
            assert_eq!((tensor.dtype(), tensor.shape()), (dtype, &[3][..]));
            assert_eq!(tensor.data(), &expected_bytes(dtype), "{dtype}, {encoding}");
        }
    }
}

#[test]
fn lists_may_be_unpacked_or_in_pieces() {
    for (dtype, tag) in [(F32, 4), (F64, 10)] {
        let (bytes, width) = (expected_bytes(dtype), dtype.bits() / 8);
        let (head, tail) = bytes.split_at(width);
        let start = || tensor("w", dtype, &[3]);
        let unpacked = bytes.chunks(width).fold(start(), |tensor, element| tensor.fixed(tag, element));
        for spelling in [unpacked, start().each(tag, [head, tail]), start().fixed(tag, head).bytes(tag, tail)] {
            assert_eq!(data(&load(model_with(spelling)), "w"), bytes);
        }
    }
    assert_eq!(data(&load(model_with(tensor("w", I64, &[3]).ints(7, &[1, 0, -2]))), "w"), expected_bytes(I64));
}

#[test]
fn scalars_and_empty_tensors_load() {
    assert_eq!(data(&load(model_with(tensor("w", U8, &[]).raw([7]))), "w"), [7]);
    let graph = load(model_with(tensor("w", F32, &[4, 0])));
    assert_eq!(value(&graph, "w").constant.as_ref().unwrap().shape(), [4, 0]);
}

#[test]
fn any_nonzero_byte_is_true() {
    assert_eq!(data(&load(model_with(tensor("w", Bool, &[3]).raw([0, 2, 255]))), "w"), [0, 1, 1]);
}

#[test]
fn only_large_tensors_hold_on_to_the_file() {
    for (size, is_shared) in [(16, false), (1 << 16, true)] {
        let file = Bytes::from(model_with(tensor("w", U8, &[size]).raw(vec![1; size as usize])).0);
        let graph = import::from_bytes(file.clone()).unwrap();
        assert_eq!(file.as_ptr_range().contains(&data(&graph, "w").as_ptr()), is_shared);
        assert_eq!(file.is_unique(), !is_shared);
    }
}

#[test]
fn bad_sizes_name_the_tensor() {
    for (bad, cause) in [
        (tensor("w", F32, &[2]).raw([0; 7]), "tensor \"w\": float32 of shape [2] needs 8 bytes, but there are 7"),
        (tensor("w", I64, &[2]).ints(7, &[1, 2, 3]), "needs 16 bytes, but there are 24"),
        (tensor("w", F32, &[1 << 40]), "but there are 0"),
        (tensor("w", F32, &[-1]), "negative"),
        (tensor("w", F32, &[1 << 40, 1 << 40]), "overflows"),
        (tensor("w", F32, &[1 << 40, 0, 1 << 40]), "overflows"),
    ] {
        assert_refused(model_with(bad), cause);
    }
}

#[test]
fn an_initializer_of_another_type_becomes_a_node_only_if_it_is_used() {
    let strings = |name: &str| message().int(1, 1).int(2, 8).bytes(6, "text").bytes(8, name);
    let graph = graph("", [node("Identity", "used", "y")], "y");
    let graph = load(model(graph.initializer(strings("used")).initializer(strings("unused"))));
    assert_eq!(listing(&graph), ["used = Constant()", "y = Identity(used)"]);
    assert!(matches!(&graph.nodes[0].attributes["value"], Attribute::Unsupported(what) if what.contains("strings")));
}

#[test]
fn constant_nodes_become_values() {
    let pair = || tensor("", U8, &[2]).raw([4, 5]);
    let sparse = message().bytes(1, pair()).bytes(2, tensor("", I64, &[2]).ints(7, &[0, 2])).int(3, 3);
    let half = 0.5f32.to_le_bytes();
    let cases: [(Message, DType, &[usize], &[u8]); 6] = [
        (tensor_attribute("value", pair()), U8, &[2], &[4, 5]),
        (attribute("sparse_value", 11).bytes(22, sparse), U8, &[3], &[4, 0, 5]),
        (int_attribute("value_int", -1), I64, &[], &[255; 8]),
        (attribute("value_ints", 7).ints(8, &[-1, -1]), I64, &[2], &[255; 16]),
        (attribute("value_float", 1).fixed(2, &half), F32, &[], &half),
        (attribute("value_floats", 6).fixed(7, &half), F32, &[1], &half),
    ];
    for (attribute, dtype, shape, bytes) in cases {
        let graph = load(model(graph("", [node("Constant", "", "c").attribute(attribute)], "c")));
        let tensor = value(&graph, "c").constant.as_ref().unwrap();
        assert_eq!((graph.nodes.len(), tensor.dtype(), tensor.shape(), &tensor.data()[..]), (0, dtype, shape, bytes));
    }
    let text = node("Constant", "", "c").attribute(attribute("value_string", 3).bytes(4, "text"));
    assert_eq!(listing(&load(model(graph("", [text], "c")))), ["c = Constant()"]);
}

#[test]
fn sparse_initializers_become_dense() {
    let pair = || tensor("w", I16, &[2]).raw([1, 2, 3, 4]);
    for indices in [
        tensor("", I64, &[2]).ints(7, &[1, 5]),
        tensor("", I64, &[2, 2]).ints(7, &[0, 1, 1, 2]),
        tensor("", I8, &[2]).raw([1, 5]),
    ] {
        assert_eq!(data(&load(model_with_sparse(pair(), indices, &[2, 3])), "w"), [0, 0, 1, 2, 0, 0, 0, 0, 0, 0, 3, 4]);
    }
    let nibbles = model_with_sparse(tensor("w", U4, &[2]).raw([0xba]), tensor("", I8, &[2]).raw([1, 2]), &[3]);
    assert_eq!(data(&load(nibbles), "w"), [0xa0, 0x0b]);
    assert_eq!(data(&load(model_with_sparse(tensor("w", U8, &[0]), message(), &[2])), "w"), [0, 0]);
}

#[test]
fn bad_sparse_indices_are_refused() {
    for (indices, cause) in [
        (tensor("", I64, &[1]).int(7, 6), "sparse tensor \"w\": the index of value 0 is outside"),
        (tensor("", I64, &[1]).int(7, -1), "outside"),
        (tensor("", I64, &[1, 2]).ints(7, &[0, 3]), "outside"),
        (tensor("", I64, &[2]).ints(7, &[0, 1]), "indices of shape [2]"),
        (tensor("", F32, &[1]).raw([0; 4]), "not signed integers"),
    ] {
        assert_refused(model_with_sparse(tensor("w", U8, &[1]).raw([9]), indices, &[2, 3]), cause);
    }
}
