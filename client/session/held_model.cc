#include "client/session/held_model.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "client/session/host.h"

namespace whet::session {
namespace {

namespace fs = std::filesystem;

// Up to this size content is held in memory, where nothing can overwrite it. More is held as a
// mapping that is never touched.
constexpr int64_t kSmallBytes = 1 << 18;
constexpr char kSourceFolder[] = "source";
constexpr char kKeptSuffix[] = ".source";

Error BadInput(const std::string& subject, const std::string& problem) {
  return {Error::Kind::kBadInput, subject + ": " + problem};
}

bool IsUnder(const fs::path& folder, const fs::path& file) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

int64_t TotalSize(std::span<const Bytes> parts) {
  int64_t bytes = 0;
  for (const Bytes part : parts) bytes += std::ssize(part);
  return bytes;
}

// The parts, one after another, from a file of the cache. Null if it cannot take them.
std::shared_ptr<const std::byte> KeepInCache(const Cache& cache, std::span<const Bytes> parts) {
  const std::string digest = cache.hasher().OfContent(parts);
  const std::string name = digest + kKeptSuffix;
  std::shared_ptr<const std::byte> kept;
  const auto map = [&](const Folder& folder) {
    const Descriptor file = folder.Open(name);
    // The mapping takes over the pin.
    if (Pin(file) && cache.hasher().OfFile(file) == digest) kept = Map(file, SizeOf(file));
    return kept != nullptr;
  };
  if (cache.Search(map)) return kept;
  try {
    cache.Write([&](const Folder& folder) {
      const Lock lock = AwaitLock(folder, digest, {});
      if (map(folder)) return;
      Workspace workspace(folder);
      workspace.Write(name, parts);
      workspace.Publish(name, name);
      map(folder);
    });
  } catch (const CannotWrite&) {
    return nullptr;
  }
  return kept;
}

std::shared_ptr<const std::byte> KeepInMemory(std::span<const Bytes> parts) {
  const auto copy = std::make_shared<std::vector<std::byte>>();
  copy->reserve(TotalSize(parts));
  for (const Bytes part : parts) copy->insert(copy->end(), part.begin(), part.end());
  return {copy, copy->data()};
}

}  // namespace

HeldModel::HeldModel(const Source& source, const Cache& cache, fs::path program,
                     const Observer& observer)
    : cache_(cache), program_(std::move(program)) {
  if (const fs::path* path = std::get_if<fs::path>(&source)) {
    constexpr size_t kLongestStem = 100;
    name_ = *path;
    file_name_ = path->stem().string().substr(0, kLongestStem) + ".onnx";
    model_ = Hold(*path, name_);
  } else {
    model_ = Hold(std::get<MemoryModel>(source).model);
  }

  const Hasher& hasher = cache.hasher();
  const auto declare = [&](Workspace& workspace) {
    const ChildCommand command = Stage(workspace, "internal-declarations", {}, observer);
    return Json::parse(RunIn(workspace, command, observer).output);
  };
  const std::string key =
      hasher.OfFields({"declarations", ProgramIdentity(program_, hasher), model_.digest});
  declarations_ = cache.Memoize(key, declare, observer);
  declarations_pin_ = cache.PinNote(key);

  // Locations come as bytes too, since they need not be UTF-8.
  digest_ = model_.digest;
  for (const Json& bytes : declarations_.at("data_file_bytes")) {
    const auto spelled = bytes.get<std::vector<char>>();
    const fs::path location = fs::path(spelled.begin(), spelled.end()).lexically_normal();
    if (data_.contains(location)) continue;
    const Content& content = data_[location] = HoldData(source, location);
    digest_ = hasher.OfFields({digest_, content.digest});
  }
  declarations_.erase("data_file_bytes");
  const auto is_taken = [&](const auto& entry) { return *entry.first.begin() == file_name_; };
  while (std::ranges::any_of(data_, is_taken)) file_name_.insert(0, "_");
}

HeldModel::Content HeldModel::Hold(const MemoryFile& file) const {
  return {cache_.hasher().OfContent(file.parts), file.parts};
}

HeldModel::Content HeldModel::Hold(const fs::path& path, const std::string& subject) const {
  if (path.native().find('\0') != std::string::npos) {
    throw BadInput(subject.substr(0, subject.find('\0')), "the path has a zero byte in it");
  }
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (!file || fstat(file.get(), &info) != 0) {
    throw BadInput(subject, errno == ENOENT ? "no such file" : ErrorText());
  }
  if (S_ISDIR(info.st_mode)) throw BadInput(subject, "is a directory, not a file");
  if (!S_ISREG(info.st_mode)) throw BadInput(subject, "this is not a regular file");

  if (const auto mapping = info.st_size > kSmallBytes ? Map(file, info.st_size) : nullptr) {
    if (const std::optional<std::string> digest = cache_.hasher().OfFile(file)) {
      return {*digest, {Bytes(mapping.get(), info.st_size)}, mapping};
    }
  } else if (std::optional<std::string> text = ReadAll(file)) {
    const auto owner = std::make_shared<const std::string>(*std::move(text));
    const std::vector parts = {BytesOf(*owner)};
    return {cache_.hasher().OfContent(parts), parts, owner};
  }
  throw Overwritten(subject + ": the file cannot be read to its end");
}

// The rules are those of importer::ExternalData, which sees only the copies.
HeldModel::Content HeldModel::HoldData(const Source& source, const fs::path& location) const {
  const std::string subject = name_ + ": external data '" + location.c_str() + "'";
  if (location.empty() || location.is_absolute() || *location.begin() == ".." ||
      location.native().find('\0') != std::string::npos) {
    throw BadInput(subject, "the path is outside the model's folder");
  }
  std::error_code error;
  fs::path folder;
  fs::path linked_folder;
  if (const MemoryModel* memory = std::get_if<MemoryModel>(&source)) {
    const auto file = std::ranges::find(memory->data, location.native(), &MemoryFile::name);
    if (file != memory->data.end()) return Hold(*file);
    if (memory->data_folder.empty()) {
      throw BadInput(subject, "a model in memory has no folder to find it in; give its path");
    }
    folder = memory->data_folder;
  } else {
    folder = fs::absolute(std::get<fs::path>(source), error).parent_path();
    linked_folder = fs::canonical(std::get<fs::path>(source), error).parent_path();
  }
  const fs::path file = fs::canonical(folder / location, error);
  if (error) throw BadInput(subject, error.message() + "; it belongs beside the model");
  const bool inside = IsUnder(fs::canonical(folder, error), file) && !error;
  if (!inside && file.parent_path() != linked_folder) {
    throw BadInput(subject, "it links to a file outside the model's folder; copy it there");
  }
  return Hold(file, subject);
}

void HeldModel::Keep() {
  std::vector<Content*> borrowed;
  std::vector<Bytes> parts;
  const auto add = [&](Content& content) {
    if (content.owner) return;
    borrowed.push_back(&content);
    parts.insert(parts.end(), content.parts.begin(), content.parts.end());
  };
  add(model_);
  for (auto& [location, content] : data_) add(content);

  std::shared_ptr<const std::byte> kept;
  if (TotalSize(parts) > kSmallBytes) kept = KeepInCache(cache_, parts);
  if (!kept) kept = KeepInMemory(parts);
  const std::byte* next = kept.get();
  for (Content* content : borrowed) {
    content->parts = {Bytes(next, TotalSize(content->parts))};
    content->owner = kept;
    next += content->parts[0].size();
  }
}

void HeldModel::Copy(const Content& content, Workspace& workspace, const fs::path& file) const {
  const Descriptor copy = workspace.Create(kSourceFolder / file);
  // Only the kernel reads the parts. Where a mapped file has shrunk, that is EFAULT and not SIGBUS.
  const auto write = [&](Bytes part) { return WriteAll(copy, part); };
  if (!std::ranges::all_of(content.parts, write) && errno != EFAULT) {
    throw CannotWrite("cannot write to " + workspace.folder().path().string() + ": " + ErrorText());
  }
  if (cache_.hasher().OfFile(copy) == content.digest) return;
  throw Overwritten(name_ + " or its data has changed since it was loaded; load it again");
}

ChildCommand HeldModel::Stage(Workspace& workspace, const std::string& command, const Json& axes,
                              const Observer& observer) const {
  Copy(model_, workspace, file_name_);
  for (const auto& [location, content] : data_) Copy(content, workspace, location);
  const std::string copy = workspace.path() / kSourceFolder / file_name_;
  const auto command_for = [&](const std::string& name) {
    return ChildCommand{
        .program = program_, .arguments = {name, copy}, .private_path = copy, .public_name = name_};
  };
  if (!axes.empty()) {
    ChildCommand redeclare = command_for("internal-redeclare");
    redeclare.input = TextOf(axes);
    RunIn(workspace, redeclare, observer);
  }
  return command_for(command);
}

ChildResult RunIn(const Workspace& workspace, const ChildCommand& command,
                  const Observer& observer) {
  ChildResult result;
  try {
    result = RunChild(command, observer);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::kFailed) workspace.CheckRoom(error.what());
    throw;
  }
  workspace.CheckIntact();
  if (result.status != 0) workspace.CheckRoom(result.Message());
  result.Check();
  return result;
}

}  // namespace whet::session
