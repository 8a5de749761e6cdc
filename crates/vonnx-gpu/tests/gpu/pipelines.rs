use std::fs;
use std::path::Path;
use std::sync::Arc;

use vonnx_gpu::testing::{self, Config};
use vonnx_gpu::*;

use crate::rig::*;

fn cached_in(folder: &Path) -> Rig {
    Rig::new(Config { cache_dir: Some(folder.into()), ..Config::default() }, false)
}

/// Runs a kernel on a new device, and returns how many shaders that compiled.
fn compilations(folder: &Path) -> u64 {
    let rig = cached_in(folder);
    assert_eq!(rig.run_host(&rig.chain(9), &words(9, 1), 36).unwrap(), after(&words(9, 1), &[1, 2]));
    testing::compiled_shaders(&rig.device)
}

#[test]
fn a_batch_compiles_each_distinct_shader_once_and_keeps_its_order() {
    let folder = tempfile::tempdir().unwrap();
    let rig = cached_in(folder.path());
    let variant = |n: u32| Shader::new(&format!("plus{n}"), AFFINE.replace("+ args.add", &format!("+ {n}")), None);
    let pipelines = rig.device.pipelines(&[0, 1, 2, 1, 3, 0].map(variant)).unwrap();
    assert!(Arc::ptr_eq(&pipelines[2], &rig.device.pipelines(&[variant(2)]).unwrap()[0]));
    assert_eq!(testing::compiled_shaders(&rig.device), 4);
    for (pipeline, add) in pipelines.into_iter().zip([0, 1, 2, 1, 3, 0]) {
        let mut step = rig.step(region(0, 0, 1), region(1, 0, 1), 99);
        step.dispatches[0].pipeline = pipeline;
        assert_eq!(rig.run_host(&rig.record(vec![step]), &[10], 0).unwrap(), [30 + add]);
    }
}

#[test]
fn the_disk_cache_serves_the_next_device_and_is_rebuilt_when_damaged() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!([compilations(folder.path()), compilations(folder.path())], [1, 0]);
    let files: Vec<_> =
        fs::read_dir(folder.path().join("pipelines")).unwrap().map(|file| file.unwrap().path()).collect();
    let [file] = &files[..] else { panic!("expected one entry: {files:?}") };
    let mut bytes = fs::read(file).unwrap();
    bytes[200] ^= 1;
    fs::write(file, bytes).unwrap();
    assert_eq!([compilations(folder.path()), compilations(folder.path())], [1, 0]);
}

#[test]
fn a_cache_that_is_unwritable_or_written_by_many_costs_only_time() {
    let not_a_folder = tempfile::NamedTempFile::new().unwrap();
    assert_eq!([compilations(not_a_folder.path()), compilations(not_a_folder.path())], [1, 1]);
    let folder = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| compilations(folder.path())))));
    assert_eq!(compilations(folder.path()), 0);
}

#[test]
fn a_bad_shader_is_named_with_its_cause() {
    let rig = Rig::usual();
    let compile = |source: String, size| rig.device.pipelines(&[Shader::new("odd", source, size)]);
    let misspelt = AFFINE.replace("args.scale", "args.scael");
    assert_refused(compile(misspelt.clone(), None), "shader odd does not compile");
    assert_refused(compile(misspelt, None), "word * args.scael + args.add");
    assert_refused(
        compile(AFFINE.replace("local_size_x = 64", "local_size_x = 1024, local_size_y = 64"), None),
        "too large",
    );
    assert_refused(compile(AFFINE.into(), Some(3)), "no subgroups of 3");
    assert_refused(compile("\0".into(), None), "NUL");
}

#[test]
fn subgroups_have_the_size_that_the_capabilities_state() {
    let rig = Rig::usual();
    let able = rig.device.capabilities();
    if !able.subgroup_arithmetic {
        return assert_eq!(able.tier, Tier::Portable);
    }
    let source = AFFINE.replace("#version 460", "#version 460\n#extension GL_KHR_shader_subgroup_arithmetic : require");
    let shader = Shader::new("sum", source.replace("+ args.add", "+ subgroupAdd(1u)"), Some(able.subgroup_size));
    let mut step = rig.step(region(0, 0, 64), region(1, 0, 64), 0);
    step.dispatches[0].pipeline = rig.device.pipelines(&[shader]).unwrap().remove(0);
    assert_eq!(rig.run_host(&rig.record(vec![step]), &[0; 64], 0).unwrap(), [able.subgroup_size; 64]);
}
