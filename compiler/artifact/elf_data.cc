#include "compiler/artifact/elf_data.h"

#include <elf.h>

#include <array>
#include <cstring>

#include "proto/status.h"

namespace whet {
namespace {

enum SectionNumber : uint8_t { kNone, kData, kRelocations, kSymbols, kNames, kStack, kSections };

constexpr uint64_t kX86LargeFlag = 0x10000000;
constexpr size_t kContentAlignment = 4096;

template <typename Range>
std::string_view BytesOf(const Range& range) {
  return {reinterpret_cast<const char*>(range.data()), range.size() * sizeof *range.data()};
}

class NameTable {
 public:
  uint32_t Add(const std::string& name) {
    const size_t offset = text_.size();
    text_.append(name.c_str(), name.size() + 1);
    return offset;
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_{'\0'};
};

Elf64_Shdr DataHeader(const DataSection& section, bool x86, NameTable& names) {
  Elf64_Shdr header{.sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC};
  if (!section.pointers.empty()) {
    header.sh_name = names.Add(".data.rel.ro");
    header.sh_flags |= SHF_WRITE;
  } else if (section.large) {
    header.sh_name = names.Add(".lrodata");
    if (x86) header.sh_flags |= kX86LargeFlag;
  } else {
    header.sh_name = names.Add(".rodata");
  }
  header.sh_size = section.bytes;
  header.sh_addralign = section.alignment;
  return header;
}

}  // namespace

std::string ObjectHead(Architecture architecture, const DataSection& section) {
  const bool x86 = architecture == Architecture::kX86;
  NameTable names;
  std::vector<Elf64_Sym> symbols(2);
  symbols[1] = {.st_name = names.Add(section.symbol),
                .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT),
                .st_other = static_cast<uint8_t>(section.exported ? STV_DEFAULT : STV_HIDDEN),
                .st_shndx = kData,
                .st_size = static_cast<uint64_t>(section.bytes)};
  std::map<std::string, uint64_t> numbers = {{section.symbol, 1}};
  std::vector<Elf64_Rela> relocations;
  for (const DataSection::Pointer& pointer : section.pointers) {
    const auto [found, is_new] = numbers.emplace(pointer.symbol, symbols.size());
    if (is_new) {
      symbols.push_back({names.Add(pointer.symbol), ELF64_ST_INFO(STB_GLOBAL, 0), STV_HIDDEN});
    }
    relocations.push_back({static_cast<uint64_t>(pointer.offset),
                           ELF64_R_INFO(found->second, x86 ? R_X86_64_64 : R_AARCH64_ABS64),
                           pointer.addend});
  }

  std::array<Elf64_Shdr, kSections> headers{};
  headers[kData] = DataHeader(section, x86, names);
  headers[kRelocations] = {.sh_name = names.Add(".rela"),
                           .sh_type = SHT_RELA,
                           .sh_flags = SHF_INFO_LINK,
                           .sh_link = kSymbols,
                           .sh_info = kData,
                           .sh_addralign = alignof(Elf64_Rela),
                           .sh_entsize = sizeof(Elf64_Rela)};
  headers[kSymbols] = {.sh_name = names.Add(".symtab"),
                       .sh_type = SHT_SYMTAB,
                       .sh_link = kNames,
                       .sh_info = 1,  // The first global symbol.
                       .sh_addralign = alignof(Elf64_Sym),
                       .sh_entsize = sizeof(Elf64_Sym)};
  headers[kNames] = {.sh_name = names.Add(".strtab"), .sh_type = SHT_STRTAB};
  // Without this, a linker may make the whole program's stack executable.
  headers[kStack] = {.sh_name = names.Add(".note.GNU-stack"), .sh_type = SHT_PROGBITS};

  std::string head(sizeof(Elf64_Ehdr) + sizeof headers, '\0');
  for (const auto& [number, bytes] :
       {std::pair(kRelocations, BytesOf(relocations)), std::pair(kSymbols, BytesOf(symbols)),
        std::pair(kNames, BytesOf(names.text()))}) {
    headers[number].sh_offset = head.size();
    headers[number].sh_size = bytes.size();
    head += bytes;
  }
  head.resize(head.size() + -head.size() % kContentAlignment);
  headers[kData].sh_offset = headers[kStack].sh_offset = head.size();

  const Elf64_Ehdr file{
      .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
      .e_type = ET_REL,
      .e_machine = static_cast<uint16_t>(x86 ? EM_X86_64 : EM_AARCH64),
      .e_version = EV_CURRENT,
      .e_shoff = sizeof file,
      .e_ehsize = sizeof file,
      .e_shentsize = sizeof(Elf64_Shdr),
      .e_shnum = kSections,
      .e_shstrndx = kNames};
  std::memcpy(head.data(), &file, sizeof file);
  std::memcpy(head.data() + sizeof file, headers.data(), sizeof headers);
  return head;
}

void DataImage::PointToText(const char* const& field, const std::string& text) {
  PointToCopy(field, std::vector<char>(text.c_str(), text.c_str() + text.size() + 1));
}

std::string DataImage::Object(Architecture architecture, const std::string& symbol) const {
  DataSection section{.symbol = symbol, .bytes = bytes_, .pointers = pointers_};
  for (DataSection::Pointer& pointer : section.pointers) {
    if (pointer.symbol.empty()) pointer.symbol = symbol;
  }
  std::string object = ObjectHead(architecture, section);
  for (const std::vector<uint64_t>& block : blocks_) object += BytesOf(block);
  return object;
}

std::vector<uint64_t> DataImage::Load(const std::map<std::string, const void*>& symbols) const {
  std::vector<uint64_t> words;
  for (const auto& block : blocks_) words.insert(words.end(), block.begin(), block.end());
  for (const auto& [offset, symbol, addend] : pointers_) {
    const void* start = symbol.empty() ? words.data() : symbols.at(symbol);
    words[offset / sizeof(uint64_t)] = reinterpret_cast<uintptr_t>(start) + addend;
  }
  return words;
}

void* DataImage::Allocate(size_t bytes) {
  const size_t words = std::max<size_t>(1, (bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t));
  void* block = blocks_.emplace_back(words).data();
  block_offsets_[block] = bytes_;
  bytes_ += static_cast<int64_t>(words * sizeof(uint64_t));
  return block;
}

int64_t DataImage::OffsetOf(const void* address) const {
  const auto after = block_offsets_.upper_bound(address);
  WHET_CHECK(after != block_offsets_.begin(), "the address is not in the image");
  const auto& [block, offset] = *std::prev(after);
  return offset + (static_cast<const char*>(address) - static_cast<const char*>(block));
}

}  // namespace whet
