//! The public API, as a program uses it.

#[cfg(unix)]
mod fork;
mod genai;
mod model;

use vonnx::{AllocatorKind, DType, ErrorKind, Session, SessionOptions, Tensor};

fn session(op: &str) -> Session {
    Session::new(&model::binary(op).path).unwrap()
}

fn rows(elements: &[f32]) -> Tensor {
    Tensor::from_vec([elements.len() / 3, 3], elements.to_vec()).unwrap()
}

fn only(outputs: vonnx::Result<Vec<Tensor>>) -> Vec<f32> {
    let [output] = outputs.unwrap().try_into().unwrap();
    output.to_vec().unwrap()
}

#[test]
fn a_session_describes_its_model_and_device() {
    let session = session("Add");
    let inputs: Vec<_> = session.inputs().iter().map(|input| (input.to_string(), input.has_default)).collect();
    assert_eq!(inputs, [("x: float32[batch, 3]".into(), false), ("bias: float32[3]".into(), true)]);
    assert_eq!(session.outputs()[0].to_string(), "y: float32[batch, 3]");
    assert_eq!(session.device(), &vonnx::devices().unwrap()[0]);
}

#[test]
fn a_model_in_memory_reads_files_only_from_the_folder_that_it_is_given() {
    let (inline, external, x) = (model::binary("Add"), model::external_sum(), rows(&[1., 2., 3.]));
    let load = |model: &model::Model, options| Session::from_bytes(std::fs::read(&model.path).unwrap(), &options);
    let beside = |model: &model::Model| SessionOptions::new().external_data_folder(model.path.parent().unwrap());
    for session in [load(&inline, SessionOptions::new()), load(&external, beside(&external))] {
        assert_eq!(only(session.unwrap().run([("x", &x)])), [11., 22., 33.]);
    }
    for (options, cause) in [(SessionOptions::new(), "name the folder"), (beside(&inline), "bias.bin is missing")] {
        let error = load(&external, options).unwrap_err();
        assert!(error.kind() == ErrorKind::Model && error.to_string().contains(cause), "{error}");
    }
    assert_eq!(Session::from_bytes(b"not a model", &SessionOptions::new()).unwrap_err().kind(), ErrorKind::Model);
}

#[test]
fn an_input_overrides_its_default_for_one_run() {
    let (session, x) = (session("Add"), rows(&[1., 2., 3.]));
    let bias = Tensor::from_vec([3], vec![-1f32; 3]).unwrap();
    assert_eq!(only(session.run([("x", &x)])), [11., 22., 33.]);
    assert_eq!(only(session.run([("bias", &bias), ("x", &x)])), [0., 1., 2.]);
    assert_eq!(only(session.run([("x", &x)])), [11., 22., 33.]);
}

#[test]
fn device_tensors_pass_between_sessions_and_outlive_them() {
    for kind in [AllocatorKind::Pooled, AllocatorKind::Bucketized] {
        let options = SessionOptions::new().allocator(kind).force_staging(true);
        let adder = Session::with_options(&model::binary("Add").path, &options).unwrap();
        let x = adder.upload(&rows(&[1., 2., 3.])).unwrap();
        let sum = adder.run_on_device([("x", &x)]).unwrap().remove(0);
        assert_eq!(sum.device_id(), Some(adder.device().id));
        drop((adder, x));

        let product = session("Mul").run_on_device([("x", &sum)]).unwrap().remove(0).to_host().unwrap();
        assert_eq!((product.device_id(), product.shape()), (None, &[1, 3][..]));
        assert_eq!(product.to_vec::<f32>().unwrap(), [110., 440., 990.]);
        assert_eq!(sum.to_vec::<f32>().unwrap(), [11., 22., 33.]);
    }
}

#[test]
fn threads_share_a_session_at_changing_shapes() {
    let session = &session("Add");
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for round in 0..25 {
                    let (batch, value) = (round % 4, (thread * 100 + round) as f32);
                    let outputs = session.run([("x", &rows(&vec![value; batch * 3]))]);
                    assert_eq!(only(outputs), [value + 10., value + 20., value + 30.].repeat(batch));
                }
            });
        }
    });
}

#[test]
fn wrong_inputs_are_refused_and_leave_the_session_usable() {
    let (session, x) = (session("Add"), rows(&[1., 2., 3.]));
    let integers = Tensor::from_vec([1, 3], vec![1i64; 3]).unwrap();
    let wide = Tensor::from_vec([1, 4], vec![1f32; 4]).unwrap();
    let cases = [
        (vec![], "\"x\" is missing"),
        (vec![("z", &x)], "no input \"z\""),
        (vec![("x", &x), ("x", &x)], "twice"),
        (vec![("x", &integers)], "int64"),
        (vec![("x", &wide)], "[1, 4]"),
    ];
    for (inputs, expected) in cases {
        let error = session.run(inputs).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert_eq!(only(session.run([("x", &x)])), [11., 22., 33.]);
}

#[test]
fn a_run_beyond_the_memory_limit_leaves_the_session_usable() {
    let options = SessionOptions::new().gpu_mem_limit(1 << 20);
    let session = Session::with_options(&model::binary("Add").path, &options).unwrap();
    let error = session.run_on_device([("x", &rows(&vec![0.; 3 << 20]))]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    assert_eq!(only(session.run([("x", &rows(&[1., 2., 3.]))])), [11., 22., 33.]);
}

#[test]
fn models_that_cannot_load_say_why() {
    assert_eq!(Session::new("absent.onnx").unwrap_err().kind(), ErrorKind::Model);
    let error = Session::new(&model::binary("Frobnicate").path).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(matches!(error.unsupported_nodes(), [only] if only.node.contains("Frobnicate")), "{error}");
}

#[test]
fn explain_reports_the_steps() {
    let report = session("Mul").explain([("x", &rows(&[1., 2., 3.]))]).unwrap();
    assert_eq!(report.steps().flat_map(|step| &step.operators).collect::<Vec<_>>(), ["Mul"]);
    assert_eq!(report.dispatches(), 1);
}

#[test]
fn tensors_check_their_size_and_type() {
    assert_eq!(Tensor::from_vec([2, 2], vec![0f32; 3]).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert!(Tensor::from_bytes(DType::I64, [usize::MAX, 2], Vec::new()).is_err());
    assert!(rows(&[1., 2., 3.]).to_vec::<i32>().is_err());
    assert_eq!(*Tensor::from_bytes(DType::Bool, [3], vec![0, 1, 7]).unwrap().bytes().unwrap(), [0, 1, 1]);
}
