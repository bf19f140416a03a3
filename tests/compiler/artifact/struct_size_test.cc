// Programs that were built with an older header pass smaller structs, and with a newer one larger.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstring>

#include "compiler/artifact/library.h"
#include "tests/compiler/artifact/test_models.h"
#include "tests/temporary_folder.h"

namespace whet {
namespace {

// Structs of `size` bytes end to end, and then bytes that belong to something else.
class CallersStructs {
 public:
  template <typename T>
  CallersStructs(const std::vector<T>& structs, uint32_t size)
      : bytes_(structs.size() * size), used_(bytes_.size()) {
    for (size_t i = 0; i < structs.size(); ++i) {
      std::memcpy(&bytes_[i * size], &structs[i], std::min<size_t>(size, sizeof(T)));
      std::memcpy(&bytes_[i * size], &size, sizeof size);
    }
    bytes_.resize(used_ + sizeof(T), kOthers);
  }

  template <typename T>
  T* As() {
    return reinterpret_cast<T*>(bytes_.data());
  }
  bool RestIsIntact() const {
    return std::all_of(bytes_.begin() + used_, bytes_.end(), [](char c) { return c == kOthers; });
  }

 private:
  static constexpr char kOthers = 0x5a;
  std::vector<char> bytes_;
  int64_t used_;
};

class StructSize : public testing::Test {
 protected:
  StructSize() {
    ValueOf(BuildUntuned(source_, {.path = folder_ / "m.so"}));
    library_ = ValueOf(Library::Open(folder_ / "m.so"));
    c_ = library_.functions();
    c_.model_create(nullptr, &model_);
    c_.context_create(model_, &context_);
  }
  ~StructSize() override {
    c_.context_destroy(context_);
    c_.model_destroy(model_);
  }

  whet_status CreateWith(const whet_options* options) const {
    whet_model* made = nullptr;
    const whet_status status = c_.model_create(options, &made);
    c_.model_destroy(made);
    return status;
  }

  const Model source_ = ModelOf(R"(
    input A: f32[2, 3]
    input B: f32[3]
    output Y[i, j]: f32[2, 3] = A[i, j] + B[j]
    output Z[j]: f32[3] = B[j] * 2
  )");
  TemporaryFolder folder_;
  Library library_;
  Library::Functions c_{};
  whet_model* model_ = nullptr;
  whet_context* context_ = nullptr;
};

TEST_F(StructSize, OptionsThatAreLeftOutAreZero) {
  for (const uint32_t size : {4, 8, 16, 24, 32, 64}) {
    CallersStructs options(std::vector<whet_options>{{.threads = 1}}, size);
    EXPECT_STREQ(CreateWith(options.As<whet_options>()).message, "") << size;
  }
}

TEST_F(StructSize, OneThatWasNeverSetIsRefused) {
  for (const uint32_t size : {0U, 3U, 12U, 0xfffffff8U}) {
    const whet_options options{.struct_size = size};
    EXPECT_THAT(CreateWith(&options).message, testing::HasSubstr("struct_size")) << size;
  }
}

TEST_F(StructSize, AnUnknownOptionIsNotIgnored) {
  CallersStructs newer(std::vector<whet_options>(1), sizeof(whet_options) + 8);
  newer.As<char>()[sizeof(whet_options) + 7] = 1;
  EXPECT_THAT(CreateWith(newer.As<whet_options>()).message, testing::HasSubstr("does not know"));
  const whet_options flagged{.struct_size = sizeof flagged, .flags = 2};
  EXPECT_EQ(CreateWith(&flagged).code, WHET_INVALID_ARGUMENT);
}

TEST_F(StructSize, TensorsNeedRoomOnlyForTheirOwnShapes) {
  const Array a = RandomArray({2, 3}, 1);
  const Array b = RandomArray({3}, 2);
  const uint32_t least = offsetof(whet_tensor, shape) + 2 * sizeof(int64_t);
  for (const uint32_t size : {least - 8, least, least + 8, uint32_t{sizeof(whet_tensor)} + 16}) {
    const std::vector results = {Array(Type::kF32, {2, 3}), Array(Type::kF32, {3})};
    CallersStructs inputs(std::vector{ToTensor(a), ToTensor(b)}, size);
    CallersStructs outputs(std::vector{ToTensor(results[0]), ToTensor(results[1])}, size);
    const whet_status status =
        c_.run(context_, inputs.As<whet_tensor>(), 2, outputs.As<whet_tensor>(), 2);
    ASSERT_EQ(status.code, size < least ? WHET_INVALID_ARGUMENT : WHET_OK) << status.message;
    if (size >= least) ExpectAsReference(source_, {{"A", a}, {"B", b}}, {}, results);
    EXPECT_TRUE(outputs.RestIsIntact());
  }
}

TEST_F(StructSize, AStepIsDescribedAsFarAsThereIsRoom) {
  for (const uint32_t size : {16, 24, 48, 80}) {
    CallersStructs memory(std::vector<whet_step_info>(1), size);
    auto* info = memory.As<whet_step_info>();
    ASSERT_EQ(c_.describe_step(context_, 0, info).code, WHET_OK);
    EXPECT_EQ(info->struct_size, std::min<size_t>(size, sizeof *info));
    EXPECT_EQ(info->label, library_.descriptor().steps[0]->label);
    EXPECT_TRUE(memory.RestIsIntact());
  }
}

}  // namespace
}  // namespace whet
