"""The distinct kernels of a module: their definitions, and how the host launches each."""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence

from ascir.codegen.bags import CBags, TritonBags
from ascir.codegen.c import CPrinter, translation_unit
from ascir.codegen.kernel_printer import flat_table, without_size_names
from ascir.codegen.source import Lines, Names
from ascir.codegen.triton import TritonPrinter
from ascir.dialects.kernel import Kernel, Table
from ascir.dialects.npu.embedding import EmbeddingBagsOp
from ascir.errors import AscirError
from ascir.ir import DType, Size, sizes
from ascir.targets.catalog import Target

_MOST_PROGRAMS = 65535
"""The largest grid. Ascend gets one looping program for each core, as Huawei's guide advises."""


def _as_pointer(buffer: str, dtype: DType) -> str:
    """triton-ascend 3.2 crashes on some kernels with bool pointers."""
    return buffer + ".view(torch.int8)" * (dtype is DType.bool)


class KernelTable:
    """Kernels with the same text, but for the names of sizes, are defined and so compiled once."""

    def __init__(self, target: Target, names: Names, load: Lines) -> None:
        self._target = target
        self._names = names
        self._load = load
        self._by_text: dict[str, str] = {}
        self._definitions: list[str] = []
        self.launched: list[str] = []
        self._bindings: dict[str, str] = {}
        self.tables: dict[Table, str] = {}
        self._printed: dict[Hashable, tuple[str, CPrinter | TritonPrinter]] = {}

    @property
    def language(self) -> str | None:
        """None while there is no kernel."""
        return self._target.kernels.language if self._target.kernels and self._definitions else None

    def _prints_c(self) -> bool:
        if self._target.kernels is None:
            raise AscirError(f"the program has a kernel, but {self._target} has no kernel compiler")
        return self._target.kernels.language == "c"

    def launch(
        self,
        kernel: Kernel,
        buffers: Sequence[str],
        text: Callable[[Size], str],
        watched: Container[str],
    ) -> tuple[str, list[str]]:
        """The callee and the arguments that run the kernel on the named tensors.

        The runtime may watch some for writes, and would take a call of their `data_ptr` for one.
        """
        key = (len(kernel.inputs), kernel.flags, *kernel.dtypes, kernel.strides, kernel.segments)
        if key not in self._printed:  # A model's layers repeat their kernels.
            printer = CPrinter(kernel) if self._prints_c() else TritonPrinter(kernel, self._target)
            self._printed[key] = self._define(printer, kernel.purpose), printer
        name, printer = self._printed[key]
        self.launched.append(name)
        if isinstance(printer, CPrinter):
            arguments = [f"address_of({x})" if x in watched else f"{x}.data_ptr()" for x in buffers]
            arguments += [*map(text, printer.scalar_sizes), "torch.get_num_threads()"]
            steps = (step for segment in kernel.segments for step in segment.steps)
            looks_up = ", looks_up=True" * any(step.indices for step in steps)
            self._bindings[name] = f'library.kernel("{name}", {len(arguments)}{looks_up})'
            return name, arguments
        cores = self._target.vector_cores or _MOST_PROGRAMS
        busy = sizes.apply("max", 1, sizes.apply("min", cores, printer.items))
        grid = text(kernel.outputs[-1].shape[0] if kernel.flags else busy)
        buffers = list(map(_as_pointer, buffers, kernel.dtypes))
        arguments = [*buffers, *map(self._table, printer.tables), *map(text, printer.scalar_sizes)]
        return f"{name}[({grid},)]", arguments

    def bags_printer(self, op: EmbeddingBagsOp) -> CBags | TritonBags:
        return CBags(op) if self._prints_c() else TritonBags(op)

    def launch_bags(
        self, printer: CBags | TritonBags, buffers: Mapping[str, str], rows: str
    ) -> tuple[str, list[str]]:
        name = self._define(printer, "embedding_bags")
        self.launched.append(name)
        if isinstance(printer, CBags):
            arguments = [f"{buffers[x]}.data_ptr()" for x in printer.buffers]
            self._bindings[name] = f'library.kernel("{name}", {len(arguments) + 2}, looks_up=True)'
            return name, [*arguments, rows, "torch.get_num_threads()"]
        arguments = [_as_pointer(buffers[x], dtype) for x, dtype in printer.buffers.items()]
        return f"{name}[({self._target.vector_cores},)]", [*arguments, rows]

    def _define(self, printer: CPrinter | TritonPrinter | CBags | TritonBags, purpose: str) -> str:
        definition, signature = printer.definition, getattr(printer, "signature", "")
        if (text := without_size_names(signature + definition(""))) not in self._by_text:
            # Huawei's compiler keeps only the last 49 characters of a name.
            hint = f"kernel_{len(self._by_text)}_{purpose}"[:44]
            name = self._by_text[text] = self._names.fresh(hint)
            self._names.reserved.add(name)
            self._definitions.append(signature + definition(name))
        return self._by_text[text]

    def _table(self, table: Table) -> str:
        if table not in self.tables:
            name = self.tables[table] = self._names.fresh("offsets")
            tail = "], dtype=torch.int64, device=device)"
            self._load.add_wrapped(f"{name} = torch.tensor([", flat_table(table), tail)
        return self.tables[table]

    def definitions(self) -> list[str]:
        """Top-level statements."""
        if self.language != "c":
            return self._definitions
        lines = Lines()
        lines.add(f"library = load_c_library(r'''\n{translation_unit(self._definitions)}''')")
        lines.add(*(f"{name} = {binding}" for name, binding in self._bindings.items()))
        return [str(lines)]
