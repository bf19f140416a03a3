#include "client/cli/run/npy.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "client/driver/files.h"
#include "compiler/artifact/draft_file.h"
#include "compiler/ir/limits.h"
#include "compiler/ir/names.h"
#include "proto/status.h"

namespace whet {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr size_t kNpyAlignment = 64;
constexpr int64_t kMaxNpyBytes = int64_t{16} << 30;

// NumPy has no bf16, so that of ml_dtypes is saved as two bytes without a meaning.
constexpr std::pair<Type, std::string_view> kNpyTypes[] = {
    {Type::kBool, "b1"}, {Type::kI8, "i1"},  {Type::kU8, "u1"},   {Type::kI16, "i2"},
    {Type::kU16, "u2"},  {Type::kI32, "i4"}, {Type::kU32, "u4"},  {Type::kI64, "i8"},
    {Type::kU64, "u8"},  {Type::kF16, "f2"}, {Type::kBF16, "V2"}, {Type::kF32, "f4"},
    {Type::kF64, "f8"}};
static_assert(std::size(kNpyTypes) == kTypeCount);

struct NpyHeader {
  Type type = Type::kF32;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

// Reads {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, a Python literal.
class NpyHeaderReader {
 public:
  explicit NpyHeaderReader(std::string_view text) : rest_(text) {}

  absl::StatusOr<NpyHeader> Read() {
    std::vector<std::string_view> keys;
    if (!Accept("{")) return Damaged();
    while (!Accept("}")) {
      const std::optional<std::string_view> key = String();
      if (!key || !Accept(":") || std::ranges::count(keys, *key) > 0) return Damaged();
      keys.push_back(*key);
      WHET_RETURN_IF_ERROR(Value(*key));
      Accept(",");
    }
    if (keys.size() != 3) return Damaged();
    return header_;
  }

 private:
  static absl::Status Damaged() { return BadInput("the .npy header is damaged"); }

  void SkipSpaces() {
    while (!rest_.empty() && absl::ascii_isspace(rest_[0])) rest_.remove_prefix(1);
  }

  bool Accept(std::string_view token) {
    SkipSpaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::optional<std::string_view> String() {
    for (const std::string_view quote : {"'", "\""}) {
      if (!Accept(quote)) continue;
      const std::string_view text = rest_.substr(0, rest_.find(quote));
      rest_.remove_prefix(text.size());
      return Accept(quote) ? std::optional(text) : std::nullopt;
    }
    return std::nullopt;
  }

  absl::Status Value(std::string_view key) {
    if (key == "descr") return ElementType();
    if (key == "shape") return Extents();
    if (key != "fortran_order") return Damaged();
    header_.fortran_order = Accept("True");
    return header_.fortran_order || Accept("False") ? absl::OkStatus() : Damaged();
  }

  absl::Status ElementType() {
    if (Accept("[")) return BadInput("the array has named fields; save a plain array");
    const std::optional<std::string_view> description = String();
    if (!description) return Damaged();
    std::string_view code = *description;
    header_.big_endian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    for (const auto& [type, type_code] : kNpyTypes) {
      if (code != type_code) continue;
      header_.type = type;
      return absl::OkStatus();
    }
    return BadInput("the element type ", SpellName(description->substr(0, 16)),
                    " is not supported; convert the array with astype() to bool, an integer type, "
                    "float16, bfloat16, float32 or float64");
  }

  absl::Status Extents() {
    if (!Accept("(")) return Damaged();
    while (!Accept(")")) {
      int64_t extent = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (error != std::errc() || extent < 0) return Damaged();
      rest_.remove_prefix(end - rest_.data());
      Accept("L");  // From Python 2.
      Accept(",");
      header_.shape.push_back(extent);
      if (header_.shape.size() > kMaxTensorRank) {
        return BadInput("the array has more than ", kMaxTensorRank, " dimensions");
      }
    }
    return absl::OkStatus();
  }

  std::string_view rest_;
  NpyHeader header_;
};

// Removes all but the elements from `bytes`.
absl::StatusOr<NpyHeader> TakeNpyHeader(std::string_view& bytes) {
  WHET_RETURN_IF_ERROR(CheckNotLfsPointer(bytes));
  if (bytes.empty()) return BadInput("the file is empty");
  if (bytes.starts_with("PK")) {
    return BadInput("this is a zip archive, such as .npz; save one array with numpy.save");
  }
  if (!bytes.starts_with(kNpyMagic)) return BadInput("this is not a .npy file");
  bytes.remove_prefix(kNpyMagic.size());
  absl::Status truncated = BadInput("the file is truncated inside its header");
  if (bytes.size() < 6) return truncated;
  const int version = static_cast<uint8_t>(bytes[0]);
  if (version < 1 || version > 3) return BadInput(".npy version ", version, " is not supported");
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  bytes.copy(reinterpret_cast<char*>(&length), length_bytes, 2);
  bytes.remove_prefix(2 + length_bytes);
  if (bytes.size() < length) return truncated;
  const std::string_view text = bytes.substr(0, length);
  bytes.remove_prefix(length);
  return NpyHeaderReader(text).Read();
}

absl::Status CheckNpySize(const NpyHeader& header, int64_t data_bytes) {
  double elements = 1;
  for (const int64_t extent : header.shape) {
    elements *= static_cast<double>(std::max<int64_t>(extent, 1));
  }
  if (elements > kMaxTensorElements) return BadInput("the shape is too large");
  const bool empty = std::ranges::count(header.shape, 0) > 0;
  const int64_t expected = empty ? 0 : static_cast<int64_t>(elements) * ByteSize(header.type);
  if (data_bytes == expected) return absl::OkStatus();
  return BadInput(data_bytes < expected ? "the file is truncated" : "the file is too long", ": ",
                  TypeName(header.type), "[", absl::StrJoin(header.shape, ", "), "] takes ",
                  expected, " bytes, and it has ", data_bytes);
}

void CopyFromFortranOrder(const std::byte* from, const Array& to) {
  const std::vector<int64_t>& shape = to.shape();
  const int width = ByteSize(to.type());
  for (int64_t i = 0; i < to.size(); ++i) {
    int64_t offset = 0;
    int64_t rest = i;
    for (const int64_t extent : shape) {
      offset = offset * extent + rest % extent;
      rest /= extent;
    }
    std::copy_n(from + i * width, width, to.data() + offset * width);
  }
}

}  // namespace

absl::StatusOr<Array> ParseNpy(std::string_view bytes) {
  WHET_ASSIGN_OR_RETURN(const NpyHeader header, TakeNpyHeader(bytes));
  WHET_RETURN_IF_ERROR(CheckNpySize(header, std::ssize(bytes)));
  Array array(header.type, header.shape);
  const auto* elements = reinterpret_cast<const std::byte*>(bytes.data());
  if (header.fortran_order) {
    CopyFromFortranOrder(elements, array);
  } else {
    std::copy_n(elements, bytes.size(), array.data());
  }
  const int width = ByteSize(header.type);
  for (int64_t at = 0; header.big_endian && at < array.byte_size(); at += width) {
    std::reverse(array.data() + at, array.data() + at + width);
  }
  if (header.type == Type::kBool) {
    for (uint8_t& element : array.elements<uint8_t>()) element = element != 0 ? 1 : 0;
  }
  return array;
}

absl::StatusOr<Array> ReadNpy(const std::string& path) {
  const absl::StatusOr<std::string> bytes = ReadWholeFile(path, kMaxNpyBytes);
  if (!bytes.ok()) return Annotate(bytes.status(), path);
  absl::StatusOr<Array> array = ParseNpy(*bytes);
  if (!array.ok()) return Annotate(array.status(), path);
  return array;
}

std::string SerializeNpy(const Array& array) {
  const auto* entry = std::ranges::find(kNpyTypes, array.type(), [](auto e) { return e.first; });
  std::string header =
      Cat("{'descr': '", ByteSize(array.type()) == 1 ? "|" : "<", entry->second,
          "', 'fortran_order': False, 'shape': (", absl::StrJoin(array.shape(), ", "),
          array.shape().size() == 1 ? "," : "", "), }");
  const size_t unpadded = kNpyMagic.size() + 4 + header.size() + 1;
  header.append((kNpyAlignment - unpadded % kNpyAlignment) % kNpyAlignment, ' ');
  header += '\n';
  std::string bytes(kNpyMagic);
  bytes += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  bytes += header;
  bytes.append(reinterpret_cast<const char*>(array.data()), array.byte_size());
  return bytes;
}

absl::Status WriteNpy(const std::string& path, const Array& array) {
  return WriteWholeFile(path, SerializeNpy(array));
}

}  // namespace whet
