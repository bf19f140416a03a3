// Convolutions, pools and conversions with channels last, first and blocked.
#include "absl/strings/str_join.h"
#include "proto/status.h"
#include "tests/compiler/codegen/random_workloads.h"

namespace whet {
namespace {

using Words = std::vector<std::string>;

enum class ChannelOrder : uint8_t { kLast, kFirst, kBlocked };

ChannelOrder AnyLayout(RandomSource& random) {
  return static_cast<ChannelOrder>(random.Between(0, 2));
}

// An image's shape, or a position in it. A blocked one takes two words for its channel.
std::string Arrange(ChannelOrder layout, Words pixel, const Words& channel) {
  if (layout != ChannelOrder::kLast) pixel.insert(pixel.begin(), channel.front());
  if (layout != ChannelOrder::kFirst) pixel.push_back(channel.back());
  return absl::StrJoin(pixel, ", ");
}

// The channels of one image, and the variables that count them.
struct Channels {
  Channels(RandomSource& random, ChannelOrder layout, const std::string& name) {
    const int64_t block = random.OneOf<int64_t>({3, 4, 16, 16});
    const int64_t blocks = random.Between(1, 3);
    if (layout == ChannelOrder::kBlocked) {
      count = blocks * block;
      vars = {name + "b", name};
      shape = {Cat(blocks), Cat(block)};
      index = Cat(block, " * ", name, "b + ", name);
    } else {
      count = random.OneOf<int64_t>({2, 3, 7, 8, 16, 17, 33});
      vars = {name};
      shape = {Cat(count)};
      index = name;
    }
  }

  int64_t count;
  Words vars;
  Words shape;
  std::string index;
};

// A window that slides over an image.
struct Sliding {
  Words image, output, axes, position, window, taps, loops;
  Sizes sizes;
};

Sliding Slide(RandomSource& random, bool three_by_three) {
  Sliding sliding;
  const int64_t rank = three_by_three ? 2 : random.OneOf<int64_t>({1, 2, 2, 2, 3});
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t longest = rank == 1 ? 90 : 3;
    const int64_t window = three_by_three ? 3 : random.Between(axis == 0 ? 2 : 1, longest);
    const int64_t stride = three_by_three ? 1 : random.Between(1, 2);
    const int64_t dilation = three_by_three ? 1 : random.OneOf<int64_t>({1, 1, 2});
    const int64_t padding = random.Between(0, window > 2 ? 1 : 0);
    const int64_t size =
        axis + 1 == rank ? random.OneOf<int64_t>({2, 5, 7, 8, 9, 19}) : random.Between(2, 5);
    std::string output = Cat(size);
    if (random.Between(0, 4) == 0) sliding.sizes[output = Cat("N", axis)] = size;
    sliding.output.push_back(output);
    sliding.image.push_back(Cat(stride, " * ", output, " + ", dilation * (window - 1) + 1, " - ",
                                stride + 2 * padding));
    sliding.axes.push_back(Cat("p", axis));
    sliding.position.push_back(
        Cat(stride, " * p", axis, " + ", dilation, " * r", axis, " - ", padding));
    sliding.window.push_back(Cat(window));
    sliding.taps.push_back(Cat("r", axis));
    sliding.loops.push_back(Cat("r", axis, " < ", window));
  }
  return sliding;
}

RandomWorkload LaidOutConvolution(RandomSource& random, bool three_by_three, bool bytes) {
  const ChannelOrder in = AnyLayout(random);
  const ChannelOrder out = AnyLayout(random);
  const Channels channels(random, in, "c");
  const Channels filters(random, out, "n");
  Sliding sliding = Slide(random, three_by_three);
  for (size_t i = 0; i < channels.vars.size(); ++i) {
    const bool outermost = i == 0 && in != ChannelOrder::kLast;
    sliding.loops.insert(outermost ? sliding.loops.begin() : sliding.loops.end(),
                         Cat(channels.vars[i], " < ", channels.shape[i]));
  }
  const char* type = bytes ? "i32" : "f32";
  const std::string shape = Cat(type, "[", Arrange(out, sliding.output, filters.shape), "]");
  const std::string at = Cat("[", Arrange(out, sliding.axes, filters.vars), "]");
  return {
      Cat("input X: ", bytes ? "u8[" : "f32[", Arrange(in, sliding.image, channels.shape), "]\n",
          "input Zero: u8\ninput Skip: ", shape, "\n", "const W: ", bytes ? "i8[" : "f32[",
          filters.count, ", ", channels.count, ", ", absl::StrJoin(sliding.window, ", "), "]\n",
          "output Y", at, ": ", shape, " = Skip", at, " + sum(", absl::StrJoin(sliding.loops, ", "),
          ", ", type, "(pad(X[", Arrange(in, sliding.position, channels.vars), "], ",
          bytes ? "Zero[]" : "0", ")) * ", type, "(W[", filters.index, ", ", channels.index, ", ",
          absl::StrJoin(sliding.taps, ", "), "]))"),
      sliding.sizes};
}

}  // namespace

RandomWorkload RandomLaidOutConvolution(RandomSource& random) {
  return LaidOutConvolution(random, false, random.Between(0, 2) == 0);
}

RandomWorkload RandomLaidOutThreeByThree(RandomSource& random) {
  return LaidOutConvolution(random, true, false);
}

RandomWorkload RandomLaidOutBytes(RandomSource& random, bool three_by_three) {
  return LaidOutConvolution(random, three_by_three, true);
}

RandomWorkload RandomConversion(RandomSource& random) {
  const ChannelOrder in = AnyLayout(random);
  const ChannelOrder out = AnyLayout(random);
  const Channels channels(random, out, "c");
  const Sliding sliding = Slide(random, false);
  const int64_t block = random.OneOf<int64_t>({4, 16});
  const Words shape = in == ChannelOrder::kBlocked
                          ? Words{Cat((channels.count + block - 1) / block), Cat(block)}
                          : Words{Cat(channels.count)};
  const Words channel =
      in == ChannelOrder::kBlocked
          ? Words{Cat("(", channels.index, ") / ", block), Cat("(", channels.index, ") % ", block)}
          : Words{channels.index};
  const bool pools = random.Between(0, 2) == 0;
  const std::string type =
      pools ? "f32" : random.OneOf<std::string>({"f32", "f32", "u8", "f16", "i64", "bool"});
  const std::string value = pools ? Cat(random.OneOf<std::string>({"max(", "maximum("}),
                                        absl::StrJoin(sliding.loops, ", "), ", pad(X[",
                                        Arrange(in, sliding.position, channel), "], -inf))")
                                  : Cat("X[", Arrange(in, sliding.axes, channel), "]");
  return {Cat("input X: ", type, "[", Arrange(in, pools ? sliding.image : sliding.output, shape),
              "]\n", "output Y[", Arrange(out, sliding.axes, channels.vars), "]: ", type, "[",
              Arrange(out, sliding.output, channels.shape), "] = ", value),
          sliding.sizes};
}

}  // namespace whet
