#include "client/cli/run/npy.h"

#include "tests/status_matchers.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

std::string NpyFile(const std::string& header, const std::string& data, char version = 1) {
  std::string bytes = "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size());
  return bytes.append(version == 1 ? 1 : 3, '\0') + header + data;
}

std::string NpyDictionary(const std::string& type, const std::string& shape,
                          const std::string& fortran = "False") {
  return Cat("{'descr': ", type, ", 'fortran_order': ", fortran, ", 'shape': ", shape, ", }\n");
}

std::vector<double> NpyValues(const std::string& bytes) {
  const Array array = ValueOf(ParseNpy(bytes));
  std::vector<double> values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = array.GetReal(i);
  return values;
}

TEST(NpyTest, WritesWhatNumPyWrites) {
  Array array(Type::kF32, {2});
  array.SetReal(1, 1);
  const std::string header =
      "{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }" + std::string(60, ' ') + '\n';
  EXPECT_EQ(SerializeNpy(array), NpyFile(header, "\0\0\0\0\0\0\x80\x3f"s));
}

TEST(NpyTest, EveryTypeAndShapeSurvivesAFile) {
  const TemporaryFolder folder;
  const std::string path = folder / "a.npy";
  for (int type = 0; type <= static_cast<int>(Type::kF64); ++type) {
    for (const std::vector<int64_t>& shape : {std::vector<int64_t>{}, {3}, {2, 0}, {2, 1, 3}}) {
      Array array(static_cast<Type>(type), shape);
      for (int64_t i = 0; i < array.size(); ++i) array.SetInteger(i, i + 1);
      ASSERT_OK(WriteNpy(path, array));
      const Array again = ValueOf(ReadNpy(path));
      EXPECT_EQ(again.type(), array.type());
      ASSERT_EQ(again.shape(), shape);
      EXPECT_TRUE(std::equal(array.data(), array.data() + array.byte_size(), again.data()));
    }
  }
}

TEST(NpyTest, ReadsEveryVersionOrderAndByteOrder) {
  for (const char version : {1, 2, 3}) {
    EXPECT_THAT(NpyValues(NpyFile(NpyDictionary("'>i4'", "(1,)"), "\0\0\1\2"s, version)),
                ElementsAre(258));
  }
  EXPECT_THAT(NpyValues(NpyFile(NpyDictionary("'|u1'", "(2, 3, 2)", "True"),
                                "\0\6\2\10\4\12\1\7\3\11\5\13"s)),
              ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
  EXPECT_THAT(NpyValues(NpyFile(R"({"shape":(2L,),"fortran_order":False,"descr":"b1"})", "\7\0"s)),
              ElementsAre(1, 0));
}

TEST(NpyTest, NamesWhatIsWrong) {
  const auto parse = [](const std::string& type, const std::string& shape) {
    return ParseNpy(NpyFile(NpyDictionary(type, shape), "1234"));
  };
  EXPECT_THAT(parse("'<f4'", "(2,)"), FailsWith("truncated: f32[2] takes 8 bytes, and it has 4"));
  EXPECT_THAT(parse("'|i1'", "(2,)"), FailsWith("too long"));
  EXPECT_THAT(parse("'<c8'", "(2,)"), FailsWith("\"<c8\" is not supported"));
  EXPECT_THAT(parse("[('a', '<f4')]", "(1,)"), FailsWith("named fields"));
  EXPECT_THAT(parse("'<f4'", "(-1,)"), FailsWith("damaged"));
  EXPECT_THAT(parse("'<f4'", "(4294967296, 4294967296)"), FailsWith("too large"));
  EXPECT_THAT(ParseNpy("PK\3\4"), FailsWith(".npz"));
  EXPECT_THAT(ParseNpy("1,2,3"), FailsWith("not a .npy file"));
  EXPECT_THAT(ReadNpy("/missing/x.npy"), FailsWith("/missing/x.npy: no such file"));
  const std::string whole = SerializeNpy(Array(Type::kI32, {3}));
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(absl::IsInvalidArgument(ParseNpy(whole.substr(0, size)).status())) << size;
  }
}

}  // namespace
}  // namespace whet
