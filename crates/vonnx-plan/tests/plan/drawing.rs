//! The picture of a plan.

use vonnx_plan::svg;

use crate::networks::branches;
use crate::program::{MIB, Program};
use crate::random;

fn draw(program: &Program, streams: usize, names: &[String]) -> String {
    svg(&program.buffers, &program.steps, &program.verified_plan(streams), names)
}

#[test]
fn each_scratch_buffer_is_a_box_with_its_name_size_and_life() {
    let picture = draw(&branches(1, 2, 3 * MIB / 2), 1, &["x".into(), "größe".into()]);
    assert_eq!(picture.matches("<title>").count(), 2);
    assert!(picture.contains("<title>größe: 1.5 MiB at offset 0, steps 0 to 1</title>"));
    assert!(picture.contains("<title>buffer 2: 1.5 MiB at offset 1572864, steps 1 to 2</title>"));
    assert!(picture.contains("Scratch memory: 3 MiB"));
}

#[test]
fn names_stay_text() {
    let program = branches(1, 2, MIB);
    let picture = |name: &str| draw(&program, 1, &vec![name.to_owned(); program.buffers.len()]);
    let (plain, marked_up) = (picture("plain"), picture("</title><b a=\"1\" c='2'>&amp;]]>\0\x1b\u{ffff}"));
    for markup in ['<', '>', '"', '\''] {
        assert_eq!(marked_up.matches(markup).count(), plain.matches(markup).count(), "{markup}");
    }
    assert_eq!(marked_up.matches('&').count(), marked_up.matches("&#").count());
    assert!(!marked_up.contains(['\0', '\x1b', '\u{ffff}']));
}

#[test]
fn any_plan_is_drawn_with_finite_coordinates() {
    for program in (0..200).map(|seed| random::program(seed).0).chain([Program::default()]) {
        let picture = draw(&program, 3, &[]);
        assert!(picture.starts_with("<svg ") && picture.ends_with("</svg>\n"));
        assert!(!picture.contains("NaN") && !picture.contains("inf"));
    }
}
