#include "tests/compiler/codegen/run_anywhere.h"

#include <sys/wait.h>

#include <cstdlib>
#include <cstring>

#include "compiler/codegen/kernel.h"
#include "compiler/codegen/link.h"
#include "compiler/ir/reference/evaluate.h"
#include "proto/status.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

std::string DriverFor(const Target& target) {
  const bool native = CanRun(HostTarget(), target);
  if (target.architecture == Architecture::kX86) {
    return Cat(native ? "" : "qemu-x86_64 -cpu max ", WHET_DRIVERS, "x86_64");
  }
  return Cat(native ? "" : "qemu-aarch64 -L /usr/aarch64-linux-gnu ", WHET_DRIVERS, "aarch64");
}

absl::StatusOr<Array> ArgumentValue(const KernelArgument& argument, const Arrays& operands,
                                    const Sizes& sizes) {
  if (argument.prepack) {
    WHET_ASSIGN_OR_RETURN(const Arrays packed, Evaluate(*argument.prepack, operands));
    return packed.begin()->second;
  }
  if (operands.contains(argument.tensor.name)) return operands.at(argument.tensor.name);
  Array output(argument.tensor.type, Evaluate(argument.tensor.shape, sizes));
  std::memset(output.data(), 0xff, output.byte_size());
  return output;
}

struct RowBytes {
  size_t row;
  size_t stride;
};

RowBytes RowsOf(const Array& value, const std::string& name, const RowStrides& row_strides) {
  const RowStride given =
      row_strides.contains(name) ? row_strides.at(name) : RowStride{value.size(), value.size()};
  const size_t bytes = ByteSize(value.type());
  return {given.row * bytes, given.stride * bytes};
}

// The bytes from the start of the first row to the end of the last. Gaps read as NaN.
std::string WithGaps(const Array& value, RowBytes rows) {
  std::string bytes;
  for (int64_t at = 0; at < value.byte_size(); at += rows.row) {
    if (at > 0) bytes.append(rows.stride - rows.row, '\xff');
    bytes.append(reinterpret_cast<const char*>(value.data()) + at, rows.row);
  }
  return bytes;
}

// `folder` holds the kernel as kernel.so.
absl::StatusOr<Arrays> RunInDriver(const Program& workload, const Kernel& kernel,
                                   const TemporaryFolder& folder, const Target& target,
                                   const Arrays& operands, const Sizes& sizes, bool guard_at_end,
                                   const RowStrides& row_strides) {
  std::string command =
      Cat("exec ", DriverFor(target), " ", folder / "kernel.so", guard_at_end ? " end " : " start ",
          kernel.shared_bytes.Evaluate(sizes), " ", kernel.scratch_bytes.Evaluate(sizes));
  for (const std::string& symbol : Symbols(workload)) command += Cat(" ", sizes.at(symbol));
  command += " --";
  std::vector<Array> values;
  for (const KernelArgument& argument : kernel.arguments) {
    WHET_ASSIGN_OR_RETURN(const Array value, ArgumentValue(argument, operands, sizes));
    const std::string file = Cat(values.size());
    folder.Write(file, WithGaps(value, RowsOf(value, argument.tensor.name, row_strides)));
    command += Cat(" ", folder / file);
    values.push_back(value);
  }
  const int status = std::system(command.c_str());  // NOLINT(cert-env33-c)
  if (WIFEXITED(status) && WEXITSTATUS(status) == 3) return absl::OutOfRangeError("lookup");
  if (status != 0) return absl::InternalError(Cat("the driver ended with wait status ", status));

  Arrays outputs;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string& name = kernel.arguments[i].tensor.name;
    if (!workload.IsOutput(name)) continue;
    const std::string bytes = folder.Read(Cat(i));
    const RowBytes rows = RowsOf(values[i], name, row_strides);
    for (size_t row = 0; row * rows.stride < bytes.size(); ++row) {
      std::memcpy(values[i].data() + row * rows.row, &bytes[row * rows.stride], rows.row);
    }
    if (WithGaps(values[i], rows) != bytes) {
      return absl::InternalError(Cat("the kernel wrote between the rows of ", name));
    }
    outputs.emplace(name, values[i]);
  }
  return outputs;
}

}  // namespace

absl::StatusOr<std::vector<Arrays>> RunEachAnywhere(const Program& workload,
                                                    const Schedule& schedule, const Target& target,
                                                    std::span<const Arrays> operand_sets,
                                                    const Sizes& sizes, bool guard_at_end,
                                                    const RowStrides& row_strides) {
  WHET_ASSIGN_OR_RETURN(const Kernel kernel,
                        CompileKernel(workload, schedule, target, "kernel", row_strides));
  const TemporaryFolder folder;
  folder.Write("kernel.o", kernel.object);
  WHET_RETURN_IF_ERROR(LinkSharedLibrary({folder / "kernel.o"}, folder / "kernel.so"));
  std::vector<Arrays> results;
  for (const Arrays& operands : operand_sets) {
    WHET_ASSIGN_OR_RETURN(
        results.emplace_back(),
        RunInDriver(workload, kernel, folder, target, operands, sizes, guard_at_end, row_strides));
  }
  return results;
}

absl::StatusOr<Arrays> RunAnywhere(const Program& workload, const Schedule& schedule,
                                   const Target& target, const Arrays& operands, const Sizes& sizes,
                                   bool guard_at_end, const RowStrides& row_strides) {
  WHET_ASSIGN_OR_RETURN(const std::vector<Arrays> results,
                        RunEachAnywhere(workload, schedule, target, {&operands, 1}, sizes,
                                        guard_at_end, row_strides));
  return results.front();
}

}  // namespace whet
