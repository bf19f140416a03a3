#include "tests/compiler/graph/random_network.h"

#include <algorithm>
#include <random>
#include <vector>

#include "proto/status.h"
#include "tests/seeds.h"

namespace whet {
namespace {

class NetworkWriter {
 public:
  NetworkWriter(uint64_t seed, int block) : random_(VariedSeed(seed)), block_(block) {
    batch_ = std::vector<std::string>{"1", "1", "2", "B"}[Below(4)];
    layers_.push_back({"X", Channels()});
    text_ = Cat("input X: ", TypeOf(layers_[0].channels), "\n");
  }

  std::string Write(int count) {
    for (int i = 0; i < count; ++i) {
      const char* statement = i + 1 == count || Below(10) == 0 ? "output" : "let";
      const auto [channels, body] = NextLayer(i == 0 ? 0 : Below(8));
      layers_.push_back({Cat("T", i), channels});
      text_ += Cat(statement, " T", i, "[n, c, y, x]: ", TypeOf(channels), " = ", body, "\n");
    }
    return text_;
  }

 private:
  struct Layer {
    std::string name;
    int channels;
  };

  int Below(size_t count) { return static_cast<int>(random_() % count); }
  int Channels() { return Below(6) == 0 ? block_ + 1 : block_ * (1 + Below(3)); }
  std::string TypeOf(int channels) const { return Cat("f32[", batch_, ", ", channels, ", 3, 5]"); }

  std::string Constant(const std::string& shape) {
    text_ += Cat("const W", constants_, ": f32[", shape, "]\n");
    return Cat("W", constants_++);
  }

  // Mostly the latest, so that few layers are dead.
  Layer Pick() { return Below(3) == 0 ? layers_[Below(layers_.size())] : layers_.back(); }

  std::string Epilogue(const std::string& sum, int channels) {
    std::string body = Cat(sum, " * 0.25 + ", Constant(Cat(channels)), "[c]");
    const Layer other = layers_[Below(layers_.size())];
    if (other.channels == channels) body += Cat(" + ", other.name, "[n, c, y, x]");
    return Below(2) == 0 ? Cat("max(", body, ", 0)") : Cat("tanh(", body, ")");
  }

  // Takes the latest layers in order, so that later concatenations overlap earlier ones.
  std::pair<int, std::string> Concatenation() {
    const int count = std::min<int>(2 + Below(3), static_cast<int>(layers_.size()));
    std::string body;
    int channels = 0;
    for (auto layer = layers_.end() - count; layer != layers_.end(); ++layer) {
      const std::string read = Cat(layer->name, "[n, c - ", channels, ", y, x]");
      channels += layer->channels;
      body += layer + 1 == layers_.end() ? read : Cat("when(c < ", channels, ", ", read, ", ");
    }
    return {channels, body + std::string(count - 1, ')')};
  }

  std::pair<int, std::string> NextLayer(int kind) {
    const auto [in, depth] = Pick();
    const int out = Channels();
    const auto window = [&](const char* channel, const char* fill) {
      return Cat("pad(", in, "[n, ", channel, ", y + r - 1, x + s - 1], ", fill, ")");
    };
    if (kind == 0) {
      const std::string weights = Constant(Cat(out, ", ", depth, ", 3, 3"));
      return {out, Epilogue(Cat("sum(k < ", depth, ", r < 3, s < 3, ", window("k", "0"), " * ",
                                weights, "[c, k, r, s])"),
                            out)};
    }
    if (kind <= 2) {
      const std::string weights = Constant(Cat(out, ", ", depth));
      return {out, Epilogue(Cat("sum(k < ", depth, ", ", in, "[n, k, y, x] * ", weights, "[c, k])"),
                            out)};
    }
    if (kind == 3) {
      const std::string weights = Constant(Cat(depth, ", 3, 3"));
      return {depth,
              Epilogue(Cat("sum(r < 3, s < 3, ", window("c", "0"), " * ", weights, "[c, r, s])"),
                       depth)};
    }
    if (kind == 4) return {depth, Cat("maximum(r < 3, s < 3, ", window("c", "-inf"), ")")};
    if (kind == 5 || layers_.back().channels > 6 * block_) {
      return {depth, Cat("abs(", in, "[n, c, y, x] - ", Constant(Cat(depth)), "[c])")};
    }
    return Concatenation();
  }

  std::mt19937_64 random_;
  int block_;
  std::string batch_;
  std::vector<Layer> layers_;
  int constants_ = 0;
  std::string text_;
};

}  // namespace

std::string RandomNetwork(uint64_t seed, int layers, int block) {
  return NetworkWriter(seed, block).Write(layers);
}

}  // namespace whet
