//! Tuned choices on disk, as the choice of kernels sees them.

use std::path::Path;

use vonnx_gpu::{Capabilities, DiskCache, Tier};
use vonnx_ir::DType;
use vonnx_kernels::tuning::{Problem, TunedChoices};
use vonnx_kernels::{Choice, Family, Gemm, Matrix, Product, Target, Tile};

fn tuned_choices(root: &Path, driver: &str, tier: Tier) -> TunedChoices {
    TunedChoices::new(DiskCache::new(root, TunedChoices::KIND, driver), tier)
}

fn store(root: &Path) -> TunedChoices {
    tuned_choices(root, "driver", Tier::Portable)
}

fn session(tuned_choices: Option<TunedChoices>) -> Target {
    let capabilities = Capabilities { compute_units: 64, shared_bytes: 48 << 10, ..Capabilities::default() };
    Target::new(&capabilities, None).with_tuned_choices(tuned_choices)
}

fn product(m: u64) -> Product {
    product_of(DType::F32, m)
}

fn product_of(dtype: DType, m: u64) -> Product {
    let rows = |row_stride| Matrix { row_stride, col_stride: 1, ..Matrix::default() };
    Gemm { dtype, batch: [1, 1], m, n: 512, k: 1024, a: rows(1024), b: rows(512) }.product().unwrap()
}

fn problem(m: u64) -> Problem {
    session(None).survey(|target| drop(product(m).choose(target))).unwrap()
}

fn chosen(target: &Target, m: u64) -> String {
    format!("{:?}", product(m).choose(target).unwrap())
}

#[test]
fn tuning_can_turn_a_product_away_from_matrix_units() {
    let plain = session(None).capabilities.clone();
    let capabilities = Capabilities { tier: Tier::Coopmat, fragment: Some([16; 3]), subgroup_size: 32, ..plain };
    let (target, product) = (Target::new(&capabilities, None), product_of(DType::F16, 512));
    assert_eq!(product.choose(&target).unwrap().tile.family, Family::Coopmat);

    let Problem { key, rivals, .. } = target.survey(|target| drop(product.choose(target))).unwrap();
    let tuned = target.trying([(key, rivals[0].clone())].into());
    let tile = product.choose(&tuned).unwrap().tile;
    assert_eq!(tile.family, Family::Portable);
    assert!(product.accepts(&tuned, &tile));
}

#[test]
fn a_tuned_choice_serves_its_own_driver_tier_and_bucket() {
    let (root, Problem { key, rivals, .. }) = (tempfile::tempdir().unwrap(), problem(128));
    let (root, default) = (root.path(), session(None));
    assert!(!rivals.contains(&chosen(&default, 128)));
    store(root).store(&key, &rivals[3]).unwrap();

    let tuned = session(Some(store(root)));
    for m in [97, 128] {
        assert_eq!(chosen(&tuned, m), rivals[3]);
    }
    for m in [96, 129] {
        assert_eq!(chosen(&tuned, m), chosen(&default, m));
    }
    for other in [tuned_choices(root, "newer driver", Tier::Portable), tuned_choices(root, "driver", Tier::Coopmat)] {
        assert_eq!(chosen(&session(Some(other)), 128), chosen(&default, 128));
    }
}

#[test]
fn a_session_keeps_its_choices_whatever_happens_on_disk() {
    let (root, problems) = (tempfile::tempdir().unwrap(), [128, 256].map(problem));
    let store = || store(root.path());
    store().store(&problems[0].key, &problems[0].rivals[0]).unwrap();
    let choices = |target: &Target| [128, 256].map(|m| chosen(target, m));
    let early = session(Some(store()));
    let first = choices(&early);

    assert!(store().forget(&problems[0].key).unwrap());
    store().store(&problems[1].key, &problems[1].rivals[0]).unwrap();
    assert_eq!(choices(&early), first);
    assert_eq!(choices(&session(Some(store()))), [chosen(&session(None), 128), problems[1].rivals[0].clone()]);
}

#[test]
fn an_entry_that_names_no_way_of_its_problem_is_ignored() {
    let (root, key) = (tempfile::tempdir().unwrap(), problem(128).key);
    let good = product(128).choose(&session(None)).unwrap();
    let unfit = [
        Choice { splits: 0, ..good },
        Choice { splits: 1 << 20, ..good },
        Choice { tile: Tile { m: 4096, ..good.tile }, ..good },
        Choice { tile: Tile { part: [0, 0], ..good.tile }, ..good },
        // It would give the right result, but far too slowly.
        Choice { tile: Tile::DIRECT, splits: 1 },
    ];
    let of_one_row = chosen(&session(None), 1);
    for candidate in unfit.map(|candidate| format!("{candidate:?}")).into_iter().chain([of_one_row, String::new()]) {
        store(root.path()).store(&key, &candidate).unwrap();
        assert_eq!(product(128).choose(&session(Some(store(root.path())))).unwrap(), good, "{candidate}");
    }
}
