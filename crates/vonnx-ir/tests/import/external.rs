//! External data, which must come from the model's folder.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use vonnx_ir::DType::U8;
use vonnx_ir::import::{self, external_data_locations, map_external_data};

use crate::files::LFS_POINTER;
use crate::inspect::{assert_error, assert_refused, data, fixture};
use crate::write::*;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    #[cfg(unix)]
    fn link(&self, name: &str, target: &str) -> PathBuf {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
        self.path(name)
    }
}

fn weight(entries: &[(&str, &str)]) -> Message {
    tensor("w", U8, &[4]).external(entries)
}

fn model_reading(location: &str) -> Message {
    model_with(weight(&[("location", location)]))
}

#[track_caller]
fn assert_weight(model: &Path, expected: &str) {
    assert_eq!(data(&import::load(model).unwrap(), "w"), expected.as_bytes());
}

#[test]
fn data_from_the_onnx_package_loads() {
    let graph = import::load(&fixture("external.onnx")).unwrap();
    assert_eq!((data(&graph, "w3"), data(&graph, "w5")), (&[0, 1, 2][..], &[0, 1, 2, 3, 4][..]));
}

#[test]
fn locations_may_be_in_subfolders_and_spelled_for_any_platform() {
    let folder = Folder::new();
    folder.write("mes poids/é.bin", "0123456789");
    for location in ["mes poids/é.bin", "./mes poids//é.bin", "mes poids\\é.bin"] {
        let model = model_with(weight(&[("location", location), ("offset", "3"), ("length", "4"), ("checksum", "0")]));
        assert_weight(&folder.write("m.onnx", model), "3456");
    }
}

#[test]
fn a_missing_or_unusable_data_file_is_named() {
    let folder = Folder::new();
    let model = folder.write("m.onnx", model_reading("m.onnx.data"));
    assert_error(import::load(&model), "m.onnx.data is missing; it must be copied along with the model");
    for (contents, cause) in
        [(LFS_POINTER, "\"m.onnx.data\" is a Git LFS pointer"), ("012", "cut off"), ("", "cut off")]
    {
        folder.write("m.onnx.data", contents);
        assert_error(import::load(&model), cause);
    }
    folder.write("sub/file", "");
    assert_error(import::load(&folder.write("m.onnx", model_reading("sub"))), "not a regular file");
    assert_refused(model_reading("m.onnx.data"), "load the model by its path");
}

#[test]
fn bad_ranges_are_refused() {
    let folder = Folder::new();
    folder.write("w.bin", "0123456789");
    for (entry, cause) in [
        (("offset", "7"), "has 10 bytes, too few for 4 at offset 7"),
        (("offset", "18446744073709551615"), "too few"),
        (("offset", "-1"), "invalid offset \"-1\""),
        (("length", "many"), "invalid length"),
        (("length", "5"), "need 4 bytes, but its external data has 5"),
        (("location", "."), "names no file"),
    ] {
        assert_error(import::load(&folder.write("m.onnx", model_with(weight(&[("location", "w.bin"), entry])))), cause);
    }
}

#[test]
fn locations_cannot_leave_the_folder() {
    let folder = Folder::new();
    let outside = folder.write("outside.bin", "0123");
    let absolute = outside.to_str().unwrap();
    for location in
        ["../outside.bin", "sub/../../outside.bin", "..\\outside.bin", absolute, "C:outside.bin", "\\outside.bin"]
    {
        let (model, cause) = (folder.write("model/m.onnx", model_reading(location)), "not a plain path inside");
        assert_error(import::load(&model), cause);
        assert_error(external_data_locations(&model), cause);
        assert_error(map_external_data(&model, location, 0, None), cause);
    }
}

#[cfg(unix)]
#[test]
fn links_are_followed_only_inside_the_folder() {
    let folder = Folder::new();
    folder.write("model-private/w.bin", "0123");
    folder.write("model/real.bin", "4567");
    folder.link("model/inside.bin", "real.bin");
    folder.link("model/file.bin", "../model-private/w.bin");
    folder.link("model/up", "../model-private");
    folder.link("model/loop.bin", "loop.bin");
    for (location, cause) in
        [("file.bin", "outside the model's folder"), ("up/w.bin", "outside"), ("loop.bin", "cannot read")]
    {
        let model = folder.write("model/m.onnx", model_reading(location));
        assert_error(import::load(&model), cause);
        assert_error(map_external_data(&model, location, 0, None), cause);
    }
    assert_weight(&folder.write("model/m.onnx", model_reading("inside.bin")), "4567");
    assert_weight(&folder.link("alias", "model").join("m.onnx"), "4567");
}

#[cfg(unix)]
#[test]
fn the_hugging_face_cache_s_links_load_but_lead_nowhere_else() {
    let folder = Folder::new();
    let snapshot = "hub/models--a--b/snapshots/0f1e/onnx";
    folder.write("hub/models--a--b/blobs/model", model_reading("w.bin"));
    let model = folder.link(&format!("{snapshot}/m.onnx"), "../../../blobs/model");
    for (target, is_allowed) in [
        ("models--a--b/blobs/data", true),
        ("blobs/0f/shared", true),
        ("models--c--d/blobs/data", false),
        ("models--a--b/refs/main", false),
        ("../token", false),
    ] {
        folder.write(&format!("hub/{target}"), "0123");
        let link = folder.link(&format!("{snapshot}/w.bin"), &format!("../../../../{target}"));
        if is_allowed {
            assert_weight(&model, "0123");
        } else {
            assert_error(import::load(&model), "outside the model's folder");
        }
        fs::remove_file(link).unwrap();
    }
}

#[test]
fn a_range_can_be_mapped_alone() {
    let folder = Folder::new();
    let model = folder.write("m.onnx", "");
    folder.write("w.bin", "0123456789");
    for (offset, length, expected) in [(3, Some(2), "34"), (7, None, "789"), (10, None, "")] {
        assert_eq!(map_external_data(&model, "w.bin", offset, length).unwrap(), expected);
    }
    assert_error(map_external_data(&model, "w.bin", 11, None), "too few");
}

#[test]
fn locations_are_listed_from_everywhere_without_being_opened() {
    let at = |location| weight(&[("location", location)]);
    let constant = |location| node("Constant", "", "c").attribute(tensor_attribute("value", at(location)));
    let branch = node("If", "", "y").attribute(graph_attribute("then_branch", message().initializer(at("sub\\b"))));
    let graph = graph("", [branch, constant("c")], "").initializer(at("./a")).initializer(at("a"));
    let model = model(graph.bytes(15, message().bytes(1, at("d")))).function(function("F", "", [constant("e")], ""));
    assert_eq!(external_data_locations(&Folder::new().write("m.onnx", model)).unwrap(), ["a", "c", "d", "e", "sub/b"]);
}
