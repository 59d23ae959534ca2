"""Triton's kernels against PyTorch. With no GPU, a C kernel shows what the helper passes."""

import json
from types import SimpleNamespace

import acceld
import ml_dtypes
import numpy as np
import pytest

RANDOM = np.random.default_rng(1)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def build(cuda):
    """Compiles as a machine without a GPU would."""
    triton = pytest.importorskip("triton")
    import triton_sources

    def build_it(name, types, constants, **options):
        function = getattr(triton_sources, name)
        signature = dict(
            zip(function.arg_names, types + ["constexpr"] * len(constants), strict=True)
        )
        aligned = {
            (i,): [["tt.divisibility", 16]] for i, kind in enumerate(types) if kind[0] == "*"
        }
        target = triton.backends.compiler.GPUTarget("cuda", int(cuda.info.architecture[3:]), 32)
        source = triton.compiler.ASTSource(function, signature, constants, aligned)
        return triton.compile(source, target=target, options=options)

    return build_it


def normal(*shape, dtype=np.float16):
    return RANDOM.standard_normal(shape).astype(dtype)


def test_a_vector_add_runs_from_its_cubin_and_metadata_alone(cuda, build, torch, tmp_path):
    compiled = build("add", ["*fp32"] * 3 + ["i32"], {"BLOCK": 1024})
    (tmp_path / "add.cubin").write_bytes(compiled.asm["cubin"])
    with open(compiled.metadata_group["add.json"]) as metadata:
        (tmp_path / "add.json").write_text(metadata.read())
    add = acceld.TritonKernel(cuda, tmp_path / "add.cubin")
    x, y = (torch.from_numpy(normal(100_001, dtype=np.float32)) for _ in range(2))
    out = cuda.empty(100_001)
    arguments = (cuda.array(x), cuda.array(y), out, np.int32(100_001))
    add(*arguments, grid=98)
    np.testing.assert_array_equal(out.numpy(), (x + y).numpy())
    assert add.benchmark(*arguments, grid=98, flush_cache=True).median > 0


@pytest.mark.parametrize(
    ("name", "groups"), [("product", 1), ("product", 2), ("square_product", 1)]
)
def test_a_matrix_product_gets_its_descriptors_clusters_and_scratch(
    cuda, build, torch, name, groups
):
    if groups > 1 and "clusters" not in cuda.features:
        pytest.skip("the GPU is older than Hopper")
    kind = "tensordesc<fp16[128, 128]>" if name == "product" else "*fp16"
    compiled = build(name, [kind] * 3 + ["i32"], {"TILE": 128}, num_ctas=groups, num_stages=2)
    has_maps = "tensor_maps" in cuda.features
    assert compiled.metadata.shared > 48 * 1024
    assert (compiled.metadata.global_scratch_size > 0) == (name == "square_product" and has_maps)
    a, b, out = normal(1000, 1000), normal(1000, 1000), cuda.zeros((1000, 1000), np.float16)
    acceld.TritonKernel(cuda, compiled)(cuda.array(a), cuda.array(b), out, 1000, grid=(8, 8))
    expected = torch.from_numpy(a).float() @ torch.from_numpy(b).float()
    np.testing.assert_allclose(out.numpy(), expected.numpy(), rtol=2e-3, atol=2e-3)


def test_fused_attention_matches_pytorch(cuda, build, torch):
    compiled = build("attention", ["*fp16"] * 4 + ["i32", "fp32"], {"TILE": 64, "WIDTH": 64})
    inputs = [normal(4, 512, 64) for _ in range(3)]
    out = cuda.empty((4, 512, 64), np.float16)
    acceld.TritonKernel(cuda, compiled)(*map(cuda.array, inputs), out, 512, 64**-0.5, grid=(8, 4))
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(torch.from_numpy(each).float() for each in inputs), is_causal=True
    )
    np.testing.assert_allclose(out.numpy(), expected.numpy(), atol=3e-3)


@pytest.fixture
def stand_in(cpu, tmp_path, monkeypatch):
    source = """ACCELD_KERNEL void k(const acceld_group* g, float* out, int n, float scale,
                                     _Bool flag, char* scratch, char* profile) {
      scratch[g->count[0] * g->count[1] * 100 - 1] = 1;
      const float seen[] = {n, scale, flag, g->count[0], g->count[1], g->size[0],
                            g->shared_bytes, !profile};
      __builtin_memcpy(out, seen, sizeof(seen));
    }"""
    (tmp_path / "k.cubin").write_text(source)
    metadata = {"name": "k", "num_warps": 4, "shared": 70_000, "num_ctas": 1}
    scratch = {"global_scratch_size": 100, "profile_scratch_size": 0}
    (tmp_path / "k.json").write_text(json.dumps(metadata | scratch))
    (tmp_path / "k.ttir").write_text(
        '  tt.func public @k(%out: !tt.ptr<f32> {tt.divisibility = 16 : i32} loc("out"(#loc)), '
        "%n: i32 {tt.divisibility = 16 : i32}, %scale: f32, %flag: i1) attributes {} {\n"
        "    %0 = tt.get_program_id x : i32\n"
    )
    compile_as = cpu.compile
    monkeypatch.setattr(cpu, "compile", lambda code, _, name: compile_as(code, "c"))
    return acceld.TritonKernel(cpu, tmp_path / "k.cubin")


def test_the_shape_types_and_hidden_arguments_come_from_the_files(cpu, stand_in):
    out = cpu.zeros(8)
    stand_in(out, -32, 2, True, grid=(3, 2))
    assert out.numpy().tolist() == [-32, 2, 1, 3, 2, 128, 70_000, 1]


def test_arguments_that_break_the_compilers_assumptions_are_refused(cpu, stand_in):
    out = cpu.zeros(16)
    for arguments, message in [
        ((out, 17, 1.0, True), "argument n: it was compiled for a multiple of 16, which 17"),
        ((out[1:], 16, 1.0, True), "its offset of 4 bytes"),
        ((out, 1.5, 1.0, True), "argument n"),
        ((out, 16, 1.0, True, 128), r"takes 4 arguments \(out, n, scale, flag\), but got 5"),
    ]:
        with pytest.raises(acceld.InvalidArgument, match=message):
            stand_in(*arguments, grid=1)


def test_the_signature_tells_the_types_of_arrays_and_numbers(cpu, stand_in):
    out = cpu.zeros(16)
    for arguments, message in [
        ((out.view("i4"), 16, 1.0, True), "argument out: it holds int32.*takes float32"),
        ((out.reshape(4, 4).T, 16, 1.0, True), r"argument out: .*x\.span\(\)"),
        ((1.0, 16, 1.0, True), "argument out: .*an array on the device"),
        ((out, np.float32(16), 1.0, True), "argument n: it is float32.*takes int32"),
        ((out, 2**32, 1.0, True), "argument n: .*cannot hold"),
        ((out, out, 1.0, True), "argument n: it is Array"),
        ((out, 16, 1e39, True), "argument scale: .*infinite"),
        ((out, 16, 1.0, 2), "argument flag: .*True or False"),
    ]:
        for launch in (stand_in, stand_in.benchmark):
            with pytest.raises(acceld.InvalidArgument, match=message):
                launch(*arguments, grid=1)
    stand_in(out.reshape(4, 4).T.span(), np.int64(16), np.float64(0.5), np.True_, grid=1)
    assert out.numpy()[:3].tolist() == [16, 0.5, 1]


def test_an_integer_has_either_sign_unless_the_source_tells(cpu, monkeypatch):
    source = b"ACCELD_KERNEL void k(const acceld_group* g, void* a, void* b, void* c) {}"
    ir = "tt.func public @k(%a: !tt.ptr<i32>, %b: !tt.ptr<f8E4M3FN>, %c: !tt.ptr<bf16, 1>) {"
    compiled = SimpleNamespace(
        asm={"cubin": source, "ttir": ir},
        metadata=SimpleNamespace(_asdict=lambda: {"name": "k", "num_warps": 1, "shared": 0}),
    )
    compile_as = cpu.compile
    monkeypatch.setattr(cpu, "compile", lambda code, _, name: compile_as(code, "c"))

    def launch(*dtypes):
        arrays = (cpu.zeros((1, 1), dtype) for dtype in dtypes)
        acceld.TritonKernel(cpu, compiled)(*arrays, grid=1).wait()

    launch("i4", ml_dtypes.float8_e4m3fn, "bfloat16")
    launch("u4", "u1", "u2")
    compiled.src = SimpleNamespace(signature={"a": "*u32", "b": "*fp8e4nv", "c": "*bf16"})
    launch("u4", "u1", "u2")
    for dtypes, message in [
        (("i4", "u1", "u2"), "holds int32, but the kernel takes uint32"),
        (("u4", ml_dtypes.float8_e5m2, "u2"), "takes float8_e4m3fn"),
        (("u4", "u1", "f2"), "holds float16, but the kernel takes bfloat16"),
    ]:
        with pytest.raises(acceld.InvalidArgument, match=message):
            launch(*dtypes)


@pytest.mark.parametrize(("flags", "named"), [(0, False), (1, True), (2, True)])
def test_before_hopper_a_descriptor_is_a_pointer_and_numbers(cpu, monkeypatch, flags, named):
    """Triton 3.4 passes no flag and names nothing, 3.6 passes one flag, and 3.9 passes two."""
    types = ["!tt.ptr<f32>", *["i64"] * 4, *["i1"] * flags, "i32", "i32", "i64", "i64"]
    in_c = {"!tt.ptr<f32>": "float*", "i64": "int64_t", "i32": "int", "i1": "_Bool"}
    numbers = "".join(f", p{i}" for i in range(1, len(types)))
    source = f"""ACCELD_KERNEL void k(const acceld_group* g,
        {", ".join(f"{in_c[kind]} p{i}" for i, kind in enumerate(types))}, float* out, int n) {{
      const float seen[] = {{p0[0], p0[p3], n {numbers}}};
      __builtin_memcpy(out, seen, sizeof(seen));
    }}"""
    origins = ["a", *["a.shape.0" if flags == 2 else "a"] * (len(types) - 1), "out", "n"]
    parameters = (
        f"%arg{i}: {kind} " + (f'loc("{origin}"(#loc))' if named else 'loc("k.py":3:0)')
        for i, (kind, origin) in enumerate(zip([*types, types[0], "i32"], origins, strict=True))
    )
    metadata = {"name": "k", "num_warps": 1, "shared": 0, "tensordesc_meta": []}
    compiled = SimpleNamespace(
        asm={"cubin": source, "ttir": f"tt.func public @k({', '.join(parameters)}) {{"},
        metadata=SimpleNamespace(_asdict=lambda: metadata),
    )
    compile_as = cpu.compile
    monkeypatch.setattr(cpu, "compile", lambda code, _, name: compile_as(code, "c"))
    kernel = acceld.TritonKernel(cpu, compiled)
    x, out = cpu.array(np.arange(80, dtype=np.float32).reshape(5, 16)), cpu.zeros(len(types) + 2)
    kernel(x[1:4, 4:12], out, 7, grid=1)
    assert out.numpy().tolist() == [20, 36, 7, 3, 8, 16, 1, *[0] * flags, 3, 8, 16, 1]
    for tensor, message in [
        (x[0], "array of 2 axes"),
        (x[:, ::2], "no gaps"),
        (x[::-1], "reversed"),
        (x.view("i4"), "holds int32"),
    ]:
        with pytest.raises(acceld.InvalidArgument, match=message):
            kernel(tensor, out, 7, grid=1)
