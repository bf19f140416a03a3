#include "client/session/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <tuple>
#include <vector>

namespace whet::session {
namespace {

constexpr char kDescriptors[] = "/proc/self/fd/";

// The loader takes a path that it has seen for the library that it loaded then, and descriptors'
// numbers are used again. So the path goes by a detour that no other has taken.
std::string UniquePathOf(const Descriptor& file) {
  std::string path = kDescriptors;
  for (const unsigned char byte : RandomBytes(sizeof(uint64_t))) {
    for (int bit = 0; bit < 8; ++bit) path += (byte >> bit & 1) != 0 ? "./" : "/";
  }
  return path + std::to_string(file.get());
}

void* Open(const Folder& folder, const std::filesystem::path& name, const Descriptor& file) {
  constexpr int kFlags = RTLD_NOW | RTLD_LOCAL;
  std::filesystem::path checked = kDescriptors + std::to_string(folder.descriptor().get());
  if (access(checked.c_str(), F_OK) != 0) checked = folder.path();
  if (void* handle = dlopen((checked / name).c_str(), kFlags)) return handle;

  // The folder is mounted noexec, or the file has just been evicted.
  const int64_t bytes = SizeOf(file);
  if (const std::shared_ptr<const std::byte> content = Map(file, bytes)) {
    const Descriptor copy = FileInMemory(Bytes(content.get(), bytes));
    if (void* handle = dlopen(UniquePathOf(copy).c_str(), kFlags)) return handle;
  }
  const std::string reason = dlerror() ?: ErrorText();
  throw Error(Error::Kind::kFailed,
              "cannot load the compiled model: " + reason.substr(reason.find(':') + 1));
}

template <typename Function>
void Find(void* handle, const std::string& name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(handle, (Library::kName + ("_" + name)).c_str()));
  if (function == nullptr) throw Error(Error::Kind::kFailed, "the compiled model lacks " + name);
}

}  // namespace

Library::Library(const Folder& folder, const Descriptor& file, Origin origin,
                 const Options& options)
    : pin_(Pin(file)),
      handle_(Open(folder, origin.path.filename(), file), dlclose),
      origin_(std::move(origin)) {
  decltype(&MODEL_describe) describe = nullptr;
  decltype(&MODEL_model_create) model_create = nullptr;
  Find(handle_.get(), "describe", describe);
  Find(handle_.get(), "model_create", model_create);
  Find(handle_.get(), "model_destroy", model_destroy_);
  Find(handle_.get(), "context_create", context_create);
  Find(handle_.get(), "context_destroy", context_destroy);
  Find(handle_.get(), "output_shapes", output_shapes);
  Find(handle_.get(), "run", run);
  Find(handle_.get(), "fetch_output", fetch_output);
  Check(describe(&descriptor_));
  const whet_options chosen = {.struct_size = sizeof chosen,
                               .borrow_threads = options.borrow_threads};
  Check(model_create(&chosen, &model_));
}

Library::~Library() {
  // In the child of a fork, a run that was under way keeps its context, and so the model and code.
  if (model_destroy_(model_).code != WHET_OK) std::ignore = handle_.release();
}

bool Library::Takes(std::span<const whet_tensor> inputs) const {
  std::vector<whet_tensor> outputs(descriptor_->output_count, {sizeof(whet_tensor)});
  whet_context* context = nullptr;
  Check(context_create(model_, &context));
  const whet_status status =
      output_shapes(context, inputs.data(), inputs.size(), outputs.data(), outputs.size());
  context_destroy(context);
  return status.code == WHET_OK;
}

void Throw(const whet_status& status) {
  const bool machine = status.code == WHET_UNSUPPORTED_CPU ||
                       status.code == WHET_OUT_OF_RESOURCES || status.code == WHET_BACKEND_FAILED;
  throw Error(machine ? Error::Kind::kFailed : Error::Kind::kBadInput, status.message, status.code);
}

}  // namespace whet::session
