"""`python -m cascade.sim.compiler` compiles the loop, and all that it calls, to standard output.

The engine's functions are plain Python with no decorators. They must not allocate or raise.
"""

import inspect
import sys
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.extending import intrinsic, overload, register_jitable

from cascade.policy import own
from cascade.sim import loop
from cascade.sim.native import target_machine
from cascade.sim.numba_types import Fields
from cascade.sim.records import prefetch
from cascade.sim.state import Sim
from cascade.source import imported_modules

# The engine allocates nothing, so it can do without reference counts. Python never calls it through Numba.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_INLINE_THRESHOLD = 1000  # LLVM's own is 250
_ENTRIES = {loop.advance: numba.float64, loop.arrive: numba.int64}


def machine_code() -> bytes:
    """An object file that defines the loop's entry points, and refers to nothing of Numba's."""
    _register_functions()
    whole = llvm.parse_assembly("")
    names = {}
    for function, argument in _ENTRIES.items():
        (compiled,) = numba.njit(numba.int64(Fields(Sim), argument), **_OPTIONS)(function).overloads.values()
        whole.link_in(llvm.parse_assembly(compiled.library.get_llvm_str()))
        names[compiled.fndesc.llvm_func_name] = function.__name__
    for each in [*whole.functions, *whole.global_variables]:
        if each.name in names:
            each.name, each.linkage = names[each.name], "external"
        elif not each.is_declaration:
            each.linkage = "internal"  # so that LLVM may inline it, or change how it is called
    machine = target_machine()
    # Most loops turn once or twice, so the room is better spent on inlining calls than on unrolling.
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    llvm.set_option("", f"--inline-threshold={_INLINE_THRESHOLD}")  # `tuning` has one too, which LLVM ignores
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(whole, passes)
    return bytes(machine.emit_object(whole))


def _register_functions() -> None:
    """Let compiled code call any function of the modules that the loop imports."""
    overload(own.ask, jit_options=_OPTIONS, strict=False)(
        lambda own, rule, subject, value: (
            lambda own, rule, subject, value: _call(rule, own.host, subject, value)
        )
    )
    for name in set(imported_modules(loop.__name__)) & sys.modules.keys():
        for function in filter(inspect.isfunction, vars(sys.modules[name]).values()):
            if function.__module__ == name and function not in (own.ask, prefetch):
                register_jitable(**_OPTIONS)(function)


@intrinsic
def _call(_: Any, address: Any, host: Any, subject: Any, value: Any) -> Any:
    """A user's rule reaches compiled code as the address of a C function: see own_rules.py."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function, host, subject, value = arguments
        kind = ir.FunctionType(value.type, [host.type, host.type, value.type])
        values = [host, builder.ptrtoint(subject, host.type), value]
        return builder.call(builder.inttoptr(function, kind.as_pointer()), values)

    return numba.float64(numba.int64, numba.int64, subject, numba.float64), generate


if __name__ == "__main__":
    sys.stdout.buffer.write(machine_code())
