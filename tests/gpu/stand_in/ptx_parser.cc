#include <algorithm>
#include <cctype>
#include <optional>
#include <set>
#include <sstream>
#include <string_view>

#include "tests/gpu/stand_in/device.h"
#include "tests/gpu/stand_in/ptx.h"

namespace stand_in {
namespace {

std::vector<std::string> Tokens(const std::string& text) {
  const auto in_word = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("_$%.").find(c) != std::string_view::npos;
  };
  std::vector<std::string> tokens;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    end = at + 1;
    if (text.compare(at, 2, "//") == 0) {
      end = std::min(text.find('\n', at), text.size());
    } else if (std::isspace(static_cast<unsigned char>(text[at])) == 0) {
      while (in_word(text[at]) && end < text.size() && in_word(text[end])) ++end;
      tokens.push_back(text.substr(at, end - at));
    }
  }
  return tokens;
}

std::optional<ValueType> TypeNamed(const std::string& name) {
  if (name == "pred") return ValueType{'b', 1};
  const std::string bits = name.substr(1);
  if (std::string_view("busf").find(name[0]) == std::string_view::npos ||
      (bits != "8" && bits != "16" && bits != "32" && bits != "64")) {
    return std::nullopt;
  }
  return ValueType{name[0], std::stoi(bits)};
}

int OutcomesNamed(const std::string& name) {
  static const std::map<std::string, int> kOrdered = {{"eq", kEqual},
                                                      {"ne", kLess | kGreater},
                                                      {"lt", kLess},
                                                      {"le", kLess | kEqual},
                                                      {"gt", kGreater},
                                                      {"ge", kGreater | kEqual},
                                                      {"lo", kLess},
                                                      {"ls", kLess | kEqual},
                                                      {"hi", kGreater},
                                                      {"hs", kGreater | kEqual},
                                                      {"num", kLess | kEqual | kGreater},
                                                      {"nan", kUnordered}};
  if (kOrdered.contains(name)) return kOrdered.at(name);
  if (name.size() == 3 && name[2] == 'u') return OutcomesNamed(name.substr(0, 2)) | kUnordered;
  throw Fault("the stand-in has no comparison " + name);
}

void ApplyModifier(const std::string& name, Instruction& instruction) {
  static const std::map<std::string, uint64_t> kWindows = {{"global", 0},
                                                           {"shared", kSharedWindow},
                                                           {"local", kLocalWindow},
                                                           {"param", kParameterWindow}};
  // They change nothing that the stand-in could show.
  static const std::set<std::string> kIgnored = {"rn", "nc", "uni",    "sync", "volatile", "v2",
                                                 "v4", "lo", "approx", "full", "wrap"};
  static const std::set<std::string> kVariants = {"hi", "wide", "rzi",  "rni", "rmi", "rpi", "NaN",
                                                  "to", "bfly", "down", "idx", "l",   "r"};
  if (const std::optional<ValueType> type = TypeNamed(name)) {
    (instruction.type.bits == 0 ? instruction.type : instruction.source_type) = *type;
  } else if (instruction.opcode == Opcode::kCompare) {
    instruction.outcomes = OutcomesNamed(name);
  } else if (kWindows.contains(name)) {
    instruction.window = kWindows.at(name);
  } else if (kVariants.contains(name)) {
    instruction.variant = name;
  } else if (!kIgnored.contains(name)) {
    throw Fault("the stand-in has no modifier ." + name);
  }
}

class Parser {
 public:
  explicit Parser(const std::string& text) : tokens_(Tokens(text)) {}

  Module Parse() {
    Module module;
    while (at_ < tokens_.size()) {
      const std::string word = Take();
      if (word == ".version" || word == ".target" || word == ".address_size") {
        Take();
      } else if (word == ".shared") {
        ParseArray(shared_bytes_);
      } else if (word == ".entry") {
        const std::string name = Take();
        module[name] = ParseEntry();
      } else if (word != ".visible") {
        throw Fault("the stand-in cannot read '" + word + "' in a module");
      }
    }
    return module;
  }

 private:
  const std::string& Peek() const {
    if (at_ >= tokens_.size()) throw Fault("the PTX ends too early");
    return tokens_[at_];
  }
  std::string Take() { return Peek(), tokens_[at_++]; }
  bool TakeIf(const std::string& token) { return Peek() == token && (++at_, true); }
  void Expect(const std::string& token) {
    if (!TakeIf(token)) throw Fault("the stand-in expects '" + token + "' before '" + Peek() + "'");
  }

  // As in ".align 4 .b8 name[128];".
  void ParseArray(size_t& bytes) {
    if (TakeIf(".align")) Take();
    const int element_bytes = TypeNamed(Take().substr(1)).value_or(ValueType{'b', 8}).bits / 8;
    symbols_[Take()] = {0, bytes};
    size_t count = 1;
    if (TakeIf("[")) {
      count = std::stoull(Take());
      Expect("]");
    }
    bytes += (count * element_bytes + 15) / 16 * 16;
    Expect(";");
  }

  void ParseRegisters(Entry& entry) {
    Take();
    do {
      const std::string name = Take();
      if (!TakeIf("<")) {
        symbols_[name] = {entry.registers++};
        continue;
      }
      for (int i = std::stoi(Take()); i-- > 0;)
        symbols_[name + std::to_string(i)] = {entry.registers++};
      Expect(">");
    } while (TakeIf(","));
    Expect(";");
  }

  void ParseHead(Entry& entry) {
    Expect("(");
    while (TakeIf(".param")) {
      if (TypeNamed(Take().substr(1)).value_or(ValueType()).bits != 64)
        throw Fault("a parameter must have 8 bytes");
      while (Peek()[0] == '.' || std::isdigit(Peek()[0]) != 0) Take();
      symbols_[Take()] = {0, uint64_t{8} * entry.parameter_count++};
      TakeIf(",");
    }
    Expect(")");
    while (!TakeIf("{")) {
      const std::string word = Take();
      if (word == ".maxntid" || word == ".reqntid") entry.most_threads = std::stoi(Take());
    }
  }

  Entry ParseEntry() {
    Entry entry;
    ParseHead(entry);
    std::map<std::string, uint64_t> labels;
    std::vector<std::pair<size_t, std::string>> branches;
    for (int depth = 1; depth > 0;) {
      const std::string word = Take();
      if (word == "{" || word == "}") {
        depth += word == "{" ? 1 : -1;
      } else if (word == ".reg") {
        ParseRegisters(entry);
      } else if (word == ".shared" || word == ".local") {
        ParseArray(word == ".shared" ? shared_bytes_ : entry.local_bytes);
      } else if (word == ".pragma") {
        while (Take() != ";") {
        }
      } else if (TakeIf(":")) {
        labels[word] = entry.code.size();
      } else {
        Instruction& instruction = entry.code.emplace_back(ParseOpcode(word));
        if (instruction.opcode == Opcode::kBranch)
          branches.emplace_back(entry.code.size() - 1, Take());
        ParseOperands(instruction);
      }
    }
    for (const auto& [position, label] : branches) {
      if (!labels.contains(label)) throw Fault("there is no label " + label);
      entry.code[position].operands = {{0, labels.at(label)}};
    }
    entry.shared_bytes = shared_bytes_;
    return entry;
  }

  Instruction ParseOpcode(std::string word) {
    using enum Opcode;
    static const std::map<std::string, Opcode> kOpcodes = {
        {"mov", kMov},        {"ld", kLoad},        {"st", kStore},         {"cvta", kAddress},
        {"cvt", kConvert},    {"add", kAdd},        {"sub", kSub},          {"mul", kMul},
        {"mad", kMad},        {"fma", kFma},        {"div", kDiv},          {"rem", kRem},
        {"neg", kNeg},        {"abs", kAbs},        {"min", kMin},          {"max", kMax},
        {"and", kAnd},        {"or", kOr},          {"xor", kXor},          {"not", kNot},
        {"shl", kShiftLeft},  {"shr", kShiftRight}, {"shf", kFunnelShift},  {"bfe", kExtract},
        {"bfi", kInsert},     {"prmt", kPermute},   {"clz", kLeadingZeros}, {"sqrt", kSqrt},
        {"rcp", kReciprocal}, {"ex2", kExp2},       {"lg2", kLog2},         {"copysign", kCopySign},
        {"setp", kCompare},   {"selp", kSelect},    {"bra", kBranch},       {"ret", kReturn},
        {"bar", kBarrier},    {"shfl", kShuffle}};
    Instruction instruction = {};
    if (word == "@") {
      instruction.negated = TakeIf("!");
      instruction.guard = ParseValue().reg;
      word = Take();
    }
    std::istringstream parts(word);
    std::string part;
    std::getline(parts, part, '.');
    if (!kOpcodes.contains(part)) throw Fault("the stand-in has no instruction " + word);
    instruction.opcode = kOpcodes.at(part);
    while (std::getline(parts, part, '.')) ApplyModifier(part, instruction);
    return instruction;
  }

  void ParseOperands(Instruction& instruction) {
    for (bool first = true; !TakeIf(";"); first = false) {
      if (!first) Expect(",");
      const std::string open = Peek();
      if (TakeIf("{") || TakeIf("[")) {
        do instruction.operands.push_back(ParseValue());
        while (TakeIf(","));
        Expect(open == "{" ? "}" : "]");
      } else {
        instruction.operands.push_back(ParseValue());
      }
      if (first) instruction.results = static_cast<int>(instruction.operands.size());
    }
  }

  Operand ParseValue() {
    if (TakeIf("-")) return {0, -ParseValue().constant};
    const std::string word = Take();
    if (word.starts_with("0f") || word.starts_with("0d"))
      return {0, std::stoull(word.substr(2), nullptr, 16)};
    if (std::isdigit(word[0]) != 0) return {0, std::stoull(word, nullptr, 0)};
    if (!symbols_.contains(word)) throw Fault("the stand-in does not know '" + word + "'");
    Operand operand = symbols_.at(word);
    if (TakeIf("+")) operand.constant += ParseValue().constant;
    return operand;
  }

  std::vector<std::string> tokens_;
  size_t at_ = 0;
  size_t shared_bytes_ = 0;
  std::map<std::string, Operand> symbols_ = {{"%tid.x", {kThreadIndex}},
                                             {"%ntid.x", {kBlockThreads}},
                                             {"%ctaid.x", {kBlockIndex}},
                                             {"%nctaid.x", {kBlocks}},
                                             {"%laneid", {kLane}}};
};

}  // namespace

Module ParsePtx(const std::string& text) { return Parser(text).Parse(); }

}  // namespace stand_in
