// MatMulNBits, whose weights are a few bits each, with a scale for each block of a column. A
// session writes it for a product of which only the weights are quantised.
#include "compiler/ir/limits.h"
#include "compiler/onnx/operators/microsoft/parts.h"
#include "compiler/onnx/refusal.h"

namespace whet::importer::microsoft {
namespace {

constexpr int64_t kBitsInByte = 8;

struct BlockFormat {
  Extent depth;
  Extent columns;
  int64_t block;
  int64_t bits;

  Extent blocks() const { return CeilDiv(depth, block); }
  int64_t per_byte() const { return kBitsInByte / bits; }

  // The first `count` numbers of each row of `bytes`, as columns. The low bits come first.
  Tensor Unpacked(Node& node, const Tensor& bytes, const Extent& count) const {
    return node.Stage("unpacked", Type::kU8, {count, columns}, [&](const Indices& at) {
      Expr byte = Cast(Type::kI32, Load(bytes, {at[1], FloorDiv(at[0], per_byte())}));
      if (per_byte() == 1) return byte;
      const auto field = [&](int64_t place) {
        return Binary(Op::kBitAnd, Binary(Op::kShiftRight, byte, Number(Type::kI32, place * bits)),
                      Number(Type::kI32, (1 << bits) - 1));
      };
      // Passes leave a constant stage with guards to prepack, and do not merge it into its reader.
      Expr value = field(0);
      for (int64_t place = 1; place < per_byte(); ++place) {
        value = When({FloorMod(at[0], per_byte()) - place}, field(place), value);
      }
      return value;
    });
  }
};

absl::StatusOr<BlockFormat> ReadBlockFormat(Node& node) {
  node.Ignore("accuracy_level");  // It is the least that will do.
  if (node.Flag("weight_prepacked")) return BadInput("the weights are packed for a GPU");
  if (node.has_input(4)) return Refusal("g_idx is not supported");
  for (const char* name : {"K", "N", "block_size"}) {
    const int64_t size = node.Int(name, 0);
    if (size < 1 || size > kMaxTensorElements) return BadInput(name, " is missing or out of range");
  }
  BlockFormat format{node.Int("K", 0), node.Int("N", 0), node.Int("block_size", 0),
                     node.Int("bits", 4)};
  if (format.bits != 2 && format.bits != 4 && format.bits != 8) {
    return BadInput("bits must be 2, 4 or 8");
  }
  if (format.block % format.per_byte() != 0) return BadInput("a block must fill whole bytes");
  return format;
}

// An input as a row of `length` for each column of the product, whatever shape it is stored in.
absl::StatusOr<Tensor> RowsOfInput(Node& node, int position, const BlockFormat& format,
                                   const Extent& length) {
  return Apply(node, "Reshape",
               {node.input(position), IntegerList(node, {format.columns, length})});
}

// As [blocks, columns], if there are any. They are packed as the weights are, or else floats.
absl::StatusOr<std::optional<Tensor>> BlockZeroPoints(Node& node, const BlockFormat& format) {
  if (!node.has_input(3)) return std::optional<Tensor>();
  const bool packed = node.input(3).type == Type::kU8;
  const Extent length = CeilDiv(format.blocks(), packed ? format.per_byte() : 1);
  WHET_ASSIGN_OR_RETURN(Tensor zeros, RowsOfInput(node, 3, format, length));
  WHET_ASSIGN_OR_RETURN(zeros, packed ? format.Unpacked(node, zeros, format.blocks())
                                      : Apply(node, "Transpose", {zeros}));
  return std::optional(zeros);
}

absl::StatusOr<Tensor> BlockwiseWeights(Node& node, const BlockFormat& format) {
  if (node.input(1).type != Type::kU8) return BadInput("the weights must be u8");
  WHET_ASSIGN_OR_RETURN(
      const Tensor bytes,
      RowsOfInput(node, 1, format, format.blocks() * (format.block / format.per_byte())));
  WHET_ASSIGN_OR_RETURN(const Tensor scales, RowsOfInput(node, 2, format, format.blocks()));
  WHET_ASSIGN_OR_RETURN(const std::optional<Tensor> zeros, BlockZeroPoints(node, format));
  // Prepack stops at a byte for each weight, and the product dequantises those as it reads them.
  const Tensor values = format.Unpacked(node, bytes, format.depth);
  const Type type = Computed(scales.type);
  return node.Stage("weights", scales.type, values.shape, [&](const Indices& at) {
    const Index block = FloorDiv(at[0], format.block);
    const Expr zero =
        zeros ? Cast(type, Load(*zeros, {block, at[1]})) : Literal(type, 1 << (format.bits - 1));
    return (Cast(type, Read(values, at)) - zero) * Load(scales, {at[1], block});
  });
}

absl::Status ImportMatMulNBits(Node& node) {
  WHET_ASSIGN_OR_RETURN(const BlockFormat format, ReadBlockFormat(node));
  WHET_ASSIGN_OR_RETURN(const Tensor weights, BlockwiseWeights(node, format));
  WHET_ASSIGN_OR_RETURN(const Tensor product, Apply(node, "MatMul", {node.input(0), weights}));
  return Deliver(node, Plus(node, product, OptionalInput(node, 5)));
}

}  // namespace

std::vector<Operator> PackedOperators() {
  return {{"com.microsoft.MatMulNBits", "FqF|niF", ImportMatMulNBits}};
}

}  // namespace whet::importer::microsoft
