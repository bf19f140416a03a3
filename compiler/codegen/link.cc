#include "compiler/codegen/link.h"

#include <lld/Common/Driver.h>
#include <llvm/InterfaceStub/ELFObjHandler.h>
#include <llvm/InterfaceStub/IFSStub.h>
#include <llvm/ObjCopy/CommonConfig.h>
#include <llvm/ObjCopy/ELF/ELFConfig.h>
#include <llvm/ObjCopy/ELF/ELFObjcopy.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Object/ELFObjectFile.h>

#include <deque>
#include <filesystem>

#include "absl/synchronization/mutex.h"
#include "proto/status.h"

LLD_HAS_DRIVER(elf)

namespace whet {
namespace {

absl::Status LinkFailure(llvm::Error error) {
  return error ? absl::InternalError(llvm::toString(std::move(error))) : absl::OkStatus();
}

// A library with a name and no symbols, which makes the linker record the name as needed.
absl::Status WriteStandIn(const std::filesystem::path& path, const std::string& sample_object) {
  auto sample = llvm::object::ObjectFile::createObjectFile(sample_object);
  if (!sample) return LinkFailure(sample.takeError());
  llvm::ifs::IFSStub stub;
  stub.SoName = path.filename();
  stub.Target.Arch =
      llvm::cast<llvm::object::ELFObjectFileBase>(sample->getBinary())->getEMachine();
  stub.Target.BitWidth = llvm::ifs::IFSBitWidthType::IFS64;
  stub.Target.Endianness = llvm::ifs::IFSEndiannessType::Little;
  return LinkFailure(llvm::ifs::writeBinaryStub(path.native(), stub));
}

absl::Status RunLld(const std::vector<std::string>& words) {
  static absl::Mutex mutex(absl::kConstInit);  // Guards the globals in which LLD keeps its state.
  const absl::MutexLock lock(&mutex);
  std::vector<const char*> arguments = {"ld.lld"};
  for (const std::string& word : words) arguments.push_back(word.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  if (lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode == 0) {
    return absl::OkStatus();
  }
  return absl::InternalError(Cat("linking failed: ", llvm::StringRef(messages).trim().str()));
}

}  // namespace

absl::StatusOr<std::string> RenameSymbols(
    std::string_view object, const std::function<std::string(const std::string&)>& rename) {
  auto file = llvm::object::ObjectFile::createELFObjectFile({object, "object"});
  if (!file) return LinkFailure(file.takeError());
  llvm::objcopy::CommonConfig config;
  std::deque<std::string> names;
  for (const llvm::object::SymbolRef& symbol : (*file)->symbols()) {
    if (!(llvm::cantFail(symbol.getFlags()) & llvm::object::SymbolRef::SF_Global)) continue;
    const llvm::StringRef name = llvm::cantFail(symbol.getName());
    config.SymbolsToRename[name] = names.emplace_back(rename(name.str()));
  }
  std::string renamed;
  llvm::raw_string_ostream stream(renamed);
  WHET_RETURN_IF_ERROR(LinkFailure(llvm::objcopy::elf::executeObjcopyOnBinary(
      config, {}, llvm::cast<llvm::object::ELFObjectFileBase>(**file), stream)));
  return renamed;
}

absl::Status LinkSharedLibrary(const std::vector<std::string>& objects, const std::string& output) {
  std::vector<std::string> words = {"--shared",       "-Bsymbolic", "-znow",
                                    "--eh-frame-hdr", "-o",         output};
  // Writing through a mapping would turn a full disk into a crash.
  words.insert(words.end(), {"--no-mmap-output-file", "--threads=1"});
  words.insert(words.end(), objects.begin(), objects.end());
  for (const char* library : {"libm.so.6", "libpthread.so.0", "libdl.so.2", "libc.so.6"}) {
    words.push_back(std::filesystem::path(output).replace_filename(library));
    WHET_RETURN_IF_ERROR(WriteStandIn(words.back(), objects.back()));
  }
  return RunLld(words);
}

absl::Status WriteStaticLibrary(const std::vector<std::string>& objects,
                                const std::string& output) {
  std::vector<llvm::NewArchiveMember> members;
  for (const std::string& object : objects) {
    auto member = llvm::NewArchiveMember::getFile(object, /*Deterministic=*/true);
    if (!member) return LinkFailure(member.takeError());
    member->MemberName = llvm::StringRef(object).substr(object.rfind('/') + 1);
    members.push_back(std::move(*member));
  }
  return LinkFailure(llvm::writeArchive(output, members, llvm::SymtabWritingMode::NormalSymtab,
                                        llvm::object::Archive::K_GNU, /*Deterministic=*/true,
                                        /*Thin=*/false));
}

}  // namespace whet
