"""Whatever way C lets a function be declared, it can be a kernel."""

import acceld
import numpy as np
import pytest

GROUP = "const acceld_group* g"
BODY = "{ y[1] = 3 * n; }"
PLAIN = f"({GROUP}, int n, float* y)"

DECLARATIONS = {
    "a": f"ACCELD_KERNEL void a{PLAIN} {BODY}",
    "group": f"ACCELD_KERNEL void group{PLAIN} {BODY}",
    "parameters": f"ACCELD_KERNEL void parameters{PLAIN} {BODY}",
    "échelle": f"ACCELD_KERNEL void échelle({GROUP}, int é, float* y) {{ y[1] = 3 * é; }}",
    "a$b": f"ACCELD_KERNEL void a$b{PLAIN} {BODY}",
    "hot": f"ACCELD_KERNEL __attribute__((hot, aligned(16))) void hot{PLAIN} {BODY}",
    "first": f"__attribute__((hot)) void ACCELD_KERNEL first{PLAIN} {BODY}",
    "enclosed": f"ACCELD_KERNEL void (enclosed){PLAIN} {BODY}",
    "inlined": f"ACCELD_KERNEL inline void inlined{PLAIN} {BODY}",
    "returns": f"ACCELD_KERNEL float* returns{PLAIN} {{ y[1] = 3 * n; return y; }}",
    "unnamed": f"ACCELD_KERNEL void unnamed(const acceld_group*, int, float*);"
    f"void unnamed{PLAIN} {BODY}",
    "array": f"ACCELD_KERNEL void array({GROUP}, int n, float y[]) {BODY}",
    "sized": f"ACCELD_KERNEL void sized({GROUP}, const int n, float y[static restrict n]) {BODY}",
    "rows": f"ACCELD_KERNEL void rows({GROUP}, int n, float y[][n]) {{ y[0][1] = 3 * n; }}",
    "row": f"ACCELD_KERNEL void row({GROUP}, int n, float (*y)[2]) {{ (*y)[1] = 3 * n; }}",
    "pair": f"typedef float Pair[2]; ACCELD_KERNEL void pair({GROUP}, int n, Pair y) {BODY}",
    "marked": f"ACCELD_KERNEL void marked({GROUP}, register __typeof__(1) n,"
    f"float* y __attribute__((unused))) {BODY}",
    "later": f"ACCELD_KERNEL void later{PLAIN} {BODY}\n#define later 1\n#define n 2\n",
}
LINKAGES = {
    "private": f"static ACCELD_KERNEL void private{PLAIN} {BODY}",
    "public": f"ACCELD_KERNEL extern void public{PLAIN} {BODY}",
    "declared": f"void declared{PLAIN}; ACCELD_KERNEL void declared{PLAIN} {BODY}",
}


def check(device, declarations):
    program = device.compile("\n".join(declarations.values()), "c")
    assert program.kernels == list(declarations)
    for name in declarations:
        y = device.zeros(2, np.float32)
        program.kernel(name)(2, y, grid=1, block=1)
        assert y.numpy().tolist() == [0, 6], name
        with pytest.raises(acceld.InvalidArgument, match="float32"):
            program.kernel(name)(2, y.view(np.int32), grid=1, block=1)


def test_any_declaration_is_a_kernel_with_its_types(cpu):
    check(cpu, DECLARATIONS)


def test_a_kernel_may_have_any_linkage(cpu):
    for name, text in LINKAGES.items():
        check(cpu, {"inlined": DECLARATIONS["inlined"], name: text})


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("ACCELD_KERNEL int x = (1);", "must begin a function"),
        ("ACCELD_KERNEL void k() {}", "first parameter of kernel k"),
        (f"ACCELD_KERNEL void k({GROUP}, float*) {{}}", "parameter 2 of kernel k needs"),
        (f"ACCELD_KERNEL void k({GROUP}, ...) {{}}", "parameter 2 of kernel k needs"),
        (f"ACCELD_KERNEL void k({GROUP}, float y[", "expected"),
        (f"void absent(void); ACCELD_KERNEL void k({GROUP}) {{ absent(); }}", "absent"),
    ],
)
def test_a_declaration_that_cannot_be_a_kernel_is_explained(cpu, source, cause):
    assert cause in str(cpu.validate(source, "c"))
