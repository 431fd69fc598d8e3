//! The x64 encodings that Outrigger adds.

use crate::dsl::Feature::*;
use crate::dsl::Length::{L128, L256};
use crate::dsl::Location::*;
use crate::dsl::TupleType::Full;
use crate::dsl::{Inst, Vex, align, evex, fmt, inst, r, rex, rw, vex, w};

pub fn list() -> Vec<Inst> {
    let needs = |feature| (_64b | compat) & feature;
    let accumulating = || [rw(xmm1), r(xmm2), r(xmm_m128)];
    let rotating = || fmt("A", [w(xmm1), r(xmm_m128), r(imm8)]);
    let evex66 = || evex(L128, Full)._66();
    let vex256 = || vex(L256)._66()._0f3a();
    let vex66 = || vex(L128)._66()._0f38();
    let by_lanes = |name, prefix: Vex, opcode| {
        inst(name, fmt("A", [w(xmm1), r(xmm2), r(xmm_m128)]), prefix.op(opcode).r(), needs(avx2))
    };
    vec![
        inst("psadbw", fmt("A", [rw(xmm1), r(align(xmm_m128))]), rex([0x66, 0x0f, 0xf6]).r(), needs(sse2))
            .alt(avx, "vpsadbw_b"),
        inst("vpsadbw", fmt("B", [w(xmm1), r(xmm2), r(xmm_m128)]), vex(L128)._66()._0f().op(0xf6).r(), needs(avx)),
        inst("vpdpwssd", fmt("A", accumulating()), vex(L128)._66()._0f38().w0().op(0x52).r(), needs(avx_vnni)),
        inst("vpdpwssd", fmt("B", accumulating()), evex66()._0f38().w0().op(0x52).r(), needs(avx512vnni) & avx512vl),
        inst(
            "vpternlogd",
            fmt("A", [rw(xmm1), r(xmm2), r(xmm_m128), r(imm8)]),
            evex66()._0f3a().w0().op(0x25).r().ib(),
            needs(avx512f) & avx512vl,
        ),
        inst("vprold", rotating(), evex66()._0f().w0().op(0x72).digit(1).ib(), needs(avx512f) & avx512vl),
        inst("vprolq", rotating(), evex66()._0f().w1().op(0x72).digit(1).ib(), needs(avx512f) & avx512vl),
        by_lanes("vpsllvd", vex66().w0(), 0x47),
        by_lanes("vpsllvq", vex66().w1(), 0x47),
        by_lanes("vpsrlvd", vex66().w0(), 0x45),
        by_lanes("vpsrlvq", vex66().w1(), 0x45),
        by_lanes("vpsravd", vex66().w0(), 0x46),
        // These move data between the halves of a 256-bit register, which Cranelift knows by the name of its low half.
        inst(
            "vinserti128",
            fmt("A", [w(xmm1), r(xmm2), r(xmm_m128), r(imm8)]),
            vex256().w0().op(0x38).r().ib(),
            needs(avx2),
        ),
        inst(
            "vperm2i128",
            fmt("A", [w(xmm1), r(xmm2), r(xmm_m128), r(imm8)]),
            vex256().w0().op(0x46).r().ib(),
            needs(avx2),
        ),
        inst("vextracti128", fmt("A", [w(xmm_m128), r(xmm1), r(imm8)]), vex256().w0().op(0x39).r().ib(), needs(avx2)),
    ]
}
