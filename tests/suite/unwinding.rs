//! The system's unwinder, through a frame that is shrink-wrapped if the backend tier is in.

use std::fs;
use std::process::Command;

use anyhow::Result;
use cranelift_codegen::Context;
use cranelift_codegen::ir::{ExternalName, FuncRef, Signature, UserExternalName};
use cranelift_module::{Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use outrigger::Outrigger;
use outrigger_exec::Machine;
use outrigger_testkit::machine_code::isa_with;

use crate::{can_check_backend, function};

/// It leaves early, or keeps more values across a call than there are registers. The loop makes each worth its save.
fn wrapped() -> String {
    let loads: String = (10..24).map(|index| format!("v{index} = load.i64 v0+{}\n", 8 * index)).collect();
    let stores: String = (10..24).map(|index| format!("store v{index}, v0+{}\n", 8 * (33 - index))).collect();
    format!(
        "function %f(i64, i32) -> i64 system_v {{\nfn0 = %unwind() system_v\nblock0(v0: i64, v1: i32):\nbrif v1, block1, block2
        block1:\nreturn v0\nblock2:\n{loads}jump block3
        block3:\ncall fn0()\n{stores}v2 = load.i64 v0\nbrif v2, block3, block4\nblock4:\nreturn v0\n}}"
    )
}

#[test]
fn saved_registers_come_back() -> Result<()> {
    for machine in Machine::both() {
        let outrigger =
            Outrigger::new(isa_with(&machine, &["opt_level=speed", "is_pic=true"], &[]), "on+verify".parse()?)?;
        let mut builder = ObjectBuilder::new(outrigger.isa(), "wrapped", default_libcall_names())?;
        builder.unwind_info(true);
        let (mut module, mut ctx) = (ObjectModule::new(builder), Context::for_function(function(&wrapped())));
        let callee =
            module.declare_function("unwind", Linkage::Import, &Signature::new(ctx.func.signature.call_conv))?;
        let name = ctx.func.declare_imported_user_function(UserExternalName::new(0, callee.as_u32()));
        ctx.func.dfg.ext_funcs[FuncRef::from_u32(0)].name = ExternalName::user(name);
        let id = module.declare_function("wrapped", Linkage::Export, &ctx.func.signature)?;
        ctx.set_disasm(true);
        outrigger.define_function(&mut module, id, &mut ctx)?;
        let code = ctx.compiled_code().unwrap().vcode.clone().unwrap();
        let first_save = code.find(if machine.is_x64() { "%r15" } else { "x27" });
        assert!(first_save.is_some() && (!can_check_backend() || code.find("ret") < first_save), "{code}");

        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("wrapped.o"), module.finish().emit()?)?;
        let mut compiler = Command::new(format!("{machine}-linux-gnu-gcc"));
        compiler.args([
            "-O2",
            "-static",
            "-fexceptions",
            "wrapped.o",
            concat!(env!("CARGO_MANIFEST_DIR"), "/suite/unwinding.c"),
        ]);
        assert!(compiler.current_dir(&folder).status()?.success());
        let runner =
            if machine.to_string() == std::env::consts::ARCH { "env".into() } else { format!("qemu-{machine}") };
        let output = Command::new(runner).arg(folder.path().join("a.out")).output()?;
        assert_eq!(
            (output.status.code(), &*String::from_utf8_lossy(&output.stdout)),
            (Some(0), "1 2 3 4 5\n"),
            "{code}"
        );
    }
    Ok(())
}
