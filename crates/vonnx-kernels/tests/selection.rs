//! The choice of kernels, for devices that need not be present.

use std::sync::Arc;

use glslang::{Compiler, CompilerOptions, ShaderInput, ShaderSource, ShaderStage, SpirvVersion, VulkanVersion};
use vonnx_gpu::{Args, Capabilities, Profile, Tier};
use vonnx_ir::DType::{self, BF16, F16, F32};
use vonnx_kernels::{
    Append, Attention, AttentionFamily, AttentionTile, Blocks, Choice, Conv, Decode, Epilogue, Family, Gemm, Gemv,
    Launches, Matrix, Norm, Norms, Rectifier, Right, Rotation, Second, Target, Tile, WeightOrder, ZeroPoints,
    weight_order,
};

fn device(tier: Tier, fragment: [u32; 3], subgroup_size: u32, shared_bytes: u32) -> Target {
    let capabilities = Capabilities {
        tier,
        fragment: Some(fragment),
        bf16_fragments: true,
        byte_fragment: Some([fragment[0], fragment[1], 32]),
        subgroup_arithmetic: true,
        sum_order: (tier == Tier::Coopmat2).then_some(vonnx_gpu::FragmentOrder::ByRow),
        fragment_order: (tier == Tier::Coopmat2).then_some(vonnx_gpu::FragmentOrder::ByRow),
        subgroup_size,
        subgroup_shuffle: true,
        byte_dot_products: true,
        shared_bytes,
        max_workgroup_threads: 1024,
        compute_units: 132,
        ..Capabilities::default()
    };
    Target::new(&capabilities, None)
}

fn coopmat2_device() -> Target {
    device(Tier::Coopmat2, [16, 16, 16], 32, 48 << 10)
}

fn datacentre_device() -> Target {
    let profile = Profile::ALL.into_iter().find(|profile| profile.name == "nvidia-datacentre").unwrap();
    Target::new(&Capabilities { profile, ..coopmat2_device().capabilities }, None)
}

/// The least device, and matrix units of each maker's kind.
fn devices() -> [Target; 5] {
    [
        Target::new(&Capabilities::default(), None),
        device(Tier::Coopmat, [16, 16, 16], 64, 32 << 10),
        device(Tier::Coopmat, [8, 16, 16], 16, 64 << 10),
        device(Tier::Coopmat, [16, 16, 16], 32, 48 << 10),
        coopmat2_device(),
    ]
}

fn rows(height: u64, width: u64) -> Matrix {
    Matrix { offset: 0, batch_strides: [0, height * width], row_stride: width, col_stride: 1 }
}

fn gemm(target: &Target, dtype: DType, [m, n, k]: [u64; 3]) -> Gemm {
    let b = if weight_order(target, dtype) == WeightOrder::KContiguous { rows(n, k).transposed() } else { rows(k, n) };
    Gemm { dtype, batch: [1, 1], m, n, k, a: rows(m, k), b }
}

fn attention(dtype: DType, length: u64, size: u64) -> Attention {
    let matrix = rows(length, size);
    Attention {
        dtype,
        batch: 1,
        heads: 8,
        kv_heads: 8,
        q_len: length,
        kv_len: length,
        head_size: size,
        value_size: size,
        q: matrix,
        k: matrix,
        v: matrix,
        mask: Some((F16, rows(length, length))),
        scale: 1.0,
        causal_offset: None,
        window: None,
        bounded: false,
        has_sinks: false,
        masking: Default::default(),
        softcap: None,
        zero_when_all_masked: false,
        zero_when_nan: false,
        mask_extent: None,
    }
}

fn launches(gemm: &Gemm, target: &Target) -> Result<Launches, String> {
    let product = gemm.product()?;
    product.launches(target, product.choose(target)?, &Arc::new(Epilogue::identity(F32)), &Args::default())
}

fn assert_compiles(launches: &Launches) {
    let compiler = Compiler::acquire().unwrap();
    let target = glslang::Target::Vulkan { version: VulkanVersion::Vulkan1_3, spirv_version: SpirvVersion::SPIRV1_6 };
    let options = CompilerOptions { target, ..CompilerOptions::default() };
    for launch in launches.phases.iter().flatten() {
        let source = ShaderSource::from(launch.shader.source());
        let input = ShaderInput::new(&source, ShaderStage::Compute, &options, None::<&[(&str, Option<&str>)]>, None);
        let compiled = compiler.create_shader(input.unwrap()).and_then(|shader| shader.compile());
        compiled.unwrap_or_else(|error| panic!("{}: {error}", launches.label));
    }
}

/// No software driver runs the coopmat2 tier or a GPU's fragment shapes, so compiling them is all that CI can do.
#[test]
fn every_tile_compiles_for_every_kind_of_matrix_unit() {
    for (target, dtype) in devices().map(|target| (target, F16)).into_iter().chain([(coopmat2_device(), DType::BF16)]) {
        let product = gemm(&target, dtype, [4, 256, 256]).product().unwrap();
        for tile in product.candidates(&target) {
            let (choice, epilogue) = (Choice { tile, splits: 1 }, Arc::new(Epilogue::identity(dtype)));
            assert_compiles(&product.launches(&target, choice, &epilogue, &Args::default()).unwrap());
        }
        let forms = [40, 200].map(|size| Attention { dtype, ..attention(F16, 128, size) });
        let forms = [forms[0], forms[1], Attention { mask: None, ..forms[0] }];
        for tile in AttentionTile::all(&target, dtype) {
            let attention = forms.iter().find(|attention| attention.accepts(&target, &tile));
            attention.inspect(|attention| assert_compiles(&attention.launches_with(&target, tile).unwrap()));
        }
    }
}

fn three_by_three(dtype: DType, [batch, size, channels]: [u64; 3], groups: u64) -> Conv {
    Conv {
        dtype,
        batch,
        in_size: [size; 2],
        upsampled_size: None,
        out_size: [size; 2],
        in_channels: channels,
        out_channels: channels,
        groups,
        kernel: [3, 3],
        strides: [1, 1],
        dilations: [1, 1],
        pads: [1, 1],
        input_offset: 0,
        input_strides: [size * size * channels, size * channels, channels, 1],
        weights: rows(channels, (9 * channels / groups).next_multiple_of(8)).transposed(),
        planes: None,
        ends_halfway: false,
        is_phased: false,
        rectifier: None,
    }
}

#[test]
fn small_groups_share_fragments() {
    for (size, channels) in [(56, 128), (28, 256), (14, 512)] {
        let product = three_by_three(F16, [32, size, channels], 32).product().unwrap();
        assert_eq!(product.choose(&coopmat2_device()).unwrap().tile.family, Family::Diagonal, "{channels}");
    }
}

#[test]
fn every_tile_of_a_convolution_compiles_where_places_are_known() {
    for (target, dtype) in [(coopmat2_device(), F16), (datacentre_device(), F32)] {
        let conv = Conv { rectifier: Some(Rectifier::Relu), ..three_by_three(dtype, [2, 30, 64], 1) };
        let (dense, epilogue) = (conv.product().unwrap(), Arc::new(Epilogue::identity(dtype)));
        let grouped = Conv { groups: 16, ..conv }.product().unwrap();
        let diagonal = grouped.candidates(&target).filter(|tile| tile.family == Family::Diagonal);
        let diagonal = Vec::from_iter(diagonal.map(|tile| (grouped, tile)));
        assert_eq!(diagonal.is_empty(), dtype == F32);
        for (product, tile) in dense.candidates(&target).map(|tile| (dense, tile)).chain(diagonal) {
            let choice = Choice { tile, splits: 1 };
            assert_compiles(&product.launches(&target, choice, &epilogue, &Args::default()).unwrap());
        }
    }
}

#[test]
fn a_large_depthwise_filter_takes_the_matrix_units() {
    for taps in [5, 7] {
        let (plain, weights) = (three_by_three(F16, [32, 56, 96], 96), rows(96, 56).transposed());
        let product = Conv { kernel: [taps; 2], pads: [taps / 2; 2], weights, ..plain }.product().unwrap();
        let (target, epilogue) = (coopmat2_device(), Arc::new(Epilogue::identity(F16)));
        let choice = product.choose(&target).unwrap();
        assert_eq!(choice.tile.family, Family::Toeplitz);
        assert_compiles(&product.launches(&target, choice, &epilogue, &Args::default()).unwrap());
    }
}

#[test]
fn phases_of_few_channels_roll_with_wide_parts() {
    let (plain, weights) = (three_by_three(F16, [1, 720, 64], 1), rows(256, 256).transposed());
    let conv =
        Conv { kernel: [2, 2], in_channels: 256, out_channels: 256, groups: 4, is_phased: true, weights, ..plain };
    let tile = conv.product().unwrap().choose(&datacentre_device()).unwrap().tile;
    assert_eq!((tile.family, tile.part[1]), (Family::Rolling, 32));
}

#[test]
fn a_weight_whose_pieces_are_kept_is_precut_even_for_few_rows() {
    let mut target = datacentre_device();
    target.keeps_prepared = true;
    for sizes in [[6400, 256, 256], [1600, 512, 512], [196, 1024, 1024]] {
        let product = gemm(&target, F32, sizes).product().unwrap().by_constant(true);
        assert_eq!(product.choose(&target).unwrap().tile.family, Family::Precut, "{sizes:?}");
    }
}

#[test]
fn a_first_layer_that_ends_halfway_rolls() {
    for dtype in [F16, BF16] {
        let (plain, weights) = (three_by_three(dtype, [32, 112, 8], 1), rows(64, 224).transposed());
        let conv = Conv { kernel: [7, 4], strides: [2, 1], out_channels: 64, weights, ends_halfway: true, ..plain };
        let (product, target) = (conv.product().unwrap(), datacentre_device());
        let choice = product.choose(&target).unwrap();
        assert_eq!(choice.tile.family, Family::Rolling);
        assert_compiles(
            &product.launches(&target, choice, &Arc::new(Epilogue::identity(dtype)), &Args::default()).unwrap(),
        );
    }
}

#[test]
fn the_last_layers_of_a_vocoder_slide() {
    for (length, channels, taps) in [(204_800, 32, 11), (51_200, 64, 3)] {
        let (size, weights) = ([1, length], rows(channels, taps * channels).transposed());
        let (kernel, pads, input_strides) = ([1, taps], [0, taps / 2], [0, 0, channels, 1]);
        let square = three_by_three(F16, [1, 1, channels], 1);
        let conv = Conv { in_size: size, out_size: size, kernel, pads, input_strides, weights, ..square };
        let (product, target) = (conv.product().unwrap(), datacentre_device());
        let (choice, epilogue) = (product.choose(&target).unwrap(), Arc::new(Epilogue::identity(F16)));
        assert_eq!(choice.tile.family, Family::Sliding);
        assert_compiles(&product.launches(&target, choice, &epilogue, &Args::default()).unwrap());
    }
}

#[test]
fn every_persistent_tile_compiles_where_places_are_known() {
    let target = datacentre_device();
    for tile in Tile::all(&target, F16).filter(|tile| tile.family == Family::Persistent) {
        let (m, n, k) = (4096, 512, tile.k.into());
        let gemm = Gemm { dtype: F16, batch: [1, 1], m, n, k, a: rows(m, k), b: rows(n, k).transposed() };
        let (choice, epilogue) = (Choice { tile, splits: 1 }, Arc::new(Epilogue::identity(F16)));
        assert_compiles(&gemm.product().unwrap().launches(&target, choice, &epilogue, &Args::default()).unwrap());
    }
}

#[test]
fn chained_products_compile_up_to_their_limits() {
    let target = coopmat2_device();
    let limits = vonnx_kernels::chain_limits(&target).unwrap();
    let code = Epilogue::identity(F16).code + "float feeder_epilogue(uint row, uint col, float acc) { return acc; }";
    let epilogue = Arc::new(Epilogue { code, ..Epilogue::identity(F16) });
    for [depth, n] in [[1, 8], [96, 96], [limits.widest as u64, 40], [limits.widest as u64; 2]] {
        let product = gemm(&target, F16, [9000, n, 768]).fed_by(&gemm(&target, F16, [9000, 768, depth])).unwrap();
        let choice = product.choose(&target).unwrap();
        assert_compiles(&product.launches(&target, choice, &epilogue, &Args::default()).unwrap());
    }
}

/// The offsets of its main loop count bytes in 32 bits, and its fragments are filled lane by lane.
#[test]
fn the_streamed_kernel_is_chosen_only_where_it_is_safe() {
    let (known, unknown) = (coopmat2_device(), device(Tier::Coopmat, [16; 3], 32, 48 << 10));
    let source =
        |target: &Target, sizes| launches(&gemm(target, F16, sizes), target).unwrap().phases[0][0].shader.clone();
    let [near, far] = [4096, 1 << 20].map(|rows| source(&known, [rows, 768, 3072]));
    assert!(near.name().contains("streamed") && near.source().contains("#define WHOLE_STEPS 1"));
    assert!(far.source().contains("#define WHOLE_STEPS 0"));
    assert!(source(&known, [4096, 768, 24]).source().contains("#define WHOLE_STEPS 0"));
    assert!(!source(&unknown, [4096, 768, 3072]).name().contains("streamed"));
}

#[test]
fn every_device_has_a_kernel_for_every_size_within_its_limits() {
    let sizes = [1, 3, 64, 129, 4096, 50_000];
    for (target, dtype) in devices().iter().flat_map(|target| [(target, F16), (target, F32)]) {
        for shape in sizes.iter().flat_map(|&m| sizes.iter().flat_map(move |&n| sizes.map(|k| [m, n, k]))) {
            for launch in launches(&gemm(target, dtype, shape), target).unwrap().phases.iter().flatten() {
                assert!(launch.grid.iter().all(|size| (1..=65535).contains(size)), "{shape:?}");
            }
        }
        for size in 1..=512 {
            assert!(Attention::fits(target, dtype, size, size));
            attention(dtype, 77, size).choose(target).unwrap();
        }
        assert!(!Attention::fits(target, dtype, 513, 64));
    }
}

#[test]
fn f32_inputs_reach_the_matrix_units_only_in_pieces() {
    let target = coopmat2_device();
    let uses = |target: &Target, family| Tile::all(target, F32).any(|tile| tile.family == family);
    assert!(![Family::Coopmat, Family::Coopmat2, Family::F16x2].into_iter().any(|family| uses(&target, family)));
    assert!(AttentionTile::all(&target, F32).all(|tile| tile.family == AttentionFamily::Portable));
}

/// As above, for the types and instructions that no software driver has.
#[test]
fn pieces_of_f32_and_dot_products_of_f16_compile() {
    let in_pieces = datacentre_device().capabilities;
    let by_dots = Capabilities { half_dot_products: true, ..Capabilities::default() };
    for (capabilities, dtype, family) in [(in_pieces, F32, Family::F16x2), (by_dots, F16, Family::Packed)] {
        let target = Target::new(&capabilities, None);
        let product = gemm(&target, dtype, [4096, 4096, 4096]).product().unwrap();
        assert_eq!(product.choose(&target).unwrap().tile.family, family);
        assert_compiles(&launches(&gemm(&target, dtype, [4096, 4096, 4096]), &target).unwrap());
    }
    let target = datacentre_device();
    let precut = launches(&gemm(&target, F32, [4096, 768, 3072]), &target).unwrap();
    let attention = attention(F32, 1500, 40).launches(&target).unwrap();
    for (launches, family) in [(precut, "precut"), (attention, "bf16x3")] {
        assert!(launches.label.contains(family), "{}", launches.label);
        assert_compiles(&launches);
    }
}

#[test]
fn choices_follow_the_size_of_the_problem_and_of_the_device() {
    let large = coopmat2_device();
    let small = Target::new(&Capabilities { compute_units: 2, ..large.capabilities.clone() }, None);
    for dtype in [F16, F32] {
        let choose = |target, sizes| gemm(target, dtype, sizes).product().unwrap().choose(target).unwrap();
        let area = |choice: Choice| choice.tile.m * choice.tile.n;
        assert_eq!(choose(&large, [1, 32000, 512]).tile.family, Family::Matvec);
        assert!(choose(&large, [64, 64, 16384]).splits > 1);
        assert_eq!(choose(&large, [4096, 4096, 4096]).splits, 1);
        assert!(area(choose(&large, [256, 256, 512])) < area(choose(&small, [256, 256, 512])));
    }
}

#[test]
fn products_that_run_together_need_fewer_splits() {
    let target = coopmat2_device();
    let product = gemm(&target, F32, [64, 512, 4096]).product().unwrap();
    let splits = |count| product.one_of(count).choose(&target).unwrap().splits;
    assert!(splits(3) < splits(1));
}

#[test]
fn bad_problems_are_refused_with_their_cause() {
    let target = coopmat2_device();
    let good = gemm(&target, F32, [8, 8, 8]);
    let refused = [
        (Gemm { dtype: DType::I32, ..good }, "float16 or float32"),
        (Gemm { k: 0, ..good }, "is 0"),
        (Gemm { batch: [1 << 20, 1 << 20], ..good }, "number of rows"),
        (Gemm { a: rows(8, 1 << 31), ..good }, "left matrix spans"),
    ];
    for (gemm, cause) in refused {
        assert!(launches(&gemm, &target).unwrap_err().contains(cause), "{cause}");
    }
    let good = attention(F16, 8, 8);
    for (attention, cause) in
        [(Attention { kv_heads: 3, ..good }, "do not divide"), (Attention { head_size: 520, ..good }, "520")]
    {
        assert!(attention.launches(&target).unwrap_err().contains(cause), "{cause}");
    }
}

#[test]
fn every_device_has_a_kernel_for_each_kind_of_weights() {
    let quantized = |bits, length| Some(Blocks { bits, length, zero_points: ZeroPoints::Packed, exact_inputs: false });
    let formats = [None, quantized(2, 16), quantized(4, 32), quantized(8, 256)];
    let rights =
        formats.map(|blocks| [None, Some(Second::NextColumns)].map(|second| Right { blocks, second, picks: None }));
    for (target, dtype) in devices().iter().flat_map(|target| [(target, F16), (target, F32)]) {
        let norm = Some(Norm { input: dtype, gain: dtype, epsilon: 1e-5 });
        for &right in rights.as_flattened() {
            for sizes in [[1, 8, 8], [1, 128256, 4096], [2, 4096, 14336], [8, 8192, 1 << 17]] {
                let gemv = Gemv { gemm: gemm(target, dtype, sizes), right, norm };
                assert!(gemv.is_possible(target) && gemv.choose(target).is_ok(), "{gemv:?}");
                assert!(gemv.gemm.product_with(right).unwrap().choose(target).is_ok(), "{gemv:?}");
            }
        }
    }
}

#[test]
fn gemv_compiles_for_every_subgroup_size() {
    let blocks = Some(Blocks { bits: 4, length: 32, zero_points: ZeroPoints::Packed, exact_inputs: false });
    for target in &devices()[..4] {
        for (dtype, blocks, rows) in [(F16, blocks, 1), (F32, blocks, 2), (F16, None, 3), (F16, blocks, 8)] {
            let (right, norm) =
                (Right { blocks, ..Right::default() }, Some(Norm { input: dtype, gain: F32, epsilon: 1e-5 }));
            let gemv = Gemv { gemm: gemm(target, dtype, [rows, 1024, 4104]), right, norm };
            let (tile, epilogue) = (gemv.choose(target).unwrap(), Arc::new(Epilogue::identity(dtype)));
            assert_compiles(&gemv.launches(target, tile, &epilogue, &Args::default()).unwrap());
        }
    }
}

/// No software device has this form.
#[test]
fn gemv_compiles_for_fragments_with_known_places() {
    let capabilities = device(Tier::Coopmat, [16; 3], 32, 48 << 10).capabilities;
    let target =
        Target::new(&Capabilities { fragment_order: Some(vonnx_gpu::FragmentOrder::ByRow), ..capabilities }, None);
    for (bits, zero_points, rows) in [(4, ZeroPoints::Minifloat, 8), (8, ZeroPoints::Packed, 30)] {
        let right =
            Right { blocks: Some(Blocks { bits, length: 32, zero_points, exact_inputs: false }), ..Right::default() };
        let gemv = Gemv { gemm: gemm(&target, F16, [rows, 1024, 4104]), right, norm: None };
        let launches =
            gemv.launches(&target, gemv.choose(&target).unwrap(), &Arc::new(Epilogue::identity(F16)), &Args::default());
        assert!(launches.as_ref().unwrap().label.contains("fragments"));
        assert_compiles(&launches.unwrap());
    }
}

/// Tracing promises this kernel for any such head before a tile is chosen.
#[test]
fn every_device_with_shuffles_decodes_heads_of_every_size() {
    let decoding = |dtype, group: u64, head_size| Append {
        dtype,
        batch: 1,
        heads: 2 * group,
        kv_heads: 2,
        tokens: 1,
        head_size,
        capacity: 4096,
        new: [rows(1, head_size); 3],
        codes: None,
        has_new_keys: true,
        norms: Some(Norms { epsilons: [1e-6; 2], has_wide_gains: true }),
        rotation: Some(Rotation { has_wide_angles: false, angles: rows(1, 4), pairs: 4, interleaved: false }),
        decode: Some(Decode { scale: 1.0, softcap: None, window: None, has_sinks: true }),
    };
    for subgroup_size in [8, 16, 32, 64, 128] {
        let target = device(Tier::Portable, [16; 3], subgroup_size, 16 << 10);
        for (dtype, group) in [(F16, 1), (F16, 7), (F32, 4), (F32, 256)] {
            for head_size in (8..=512).step_by(8) {
                decoding(dtype, group, head_size).launches(&target).unwrap();
            }
        }
        assert_compiles(&decoding(F16, 7, 80).launches(&target).unwrap());
    }
    // No software device has this form.
    let able = Capabilities { fragment_order: Some(vonnx_gpu::FragmentOrder::ByRow), ..coopmat2_device().capabilities };
    let launches = Append { batch: 32, ..decoding(F16, 7, 128) }.launches(&Target::new(&able, None)).unwrap();
    assert_eq!(launches.label, "decode 7x128 in fragments");
    assert_compiles(&launches);
}
