// What Whet's Python package needs of a session beyond the runtime's interface. It gives the
// session a unique `handle` among its options, and then calls these through ctypes. They are not
// public, and client/python/whet/_provider.py mirrors them.
#pragma once

#include <functional>
#include <string>

#include "client/session/options.h"

namespace whet::provider {

class Provider;

enum HostEvent { kNote, kProgress, kPoll, kAnswer };
enum HostStatus { kHostOk, kHostBadInput, kHostFailed };

// `share` goes with kProgress. Returns true to interrupt.
using Listener = bool (*)(HostEvent event, const char* text, double share);

void AddHandle(const std::string& handle, Provider* provider);
void RemoveHandle(const std::string& handle, const Provider* provider);

// Tells this thread's listener, or if there is none gives the notes to `on_note`.
session::Observer ObserverOr(const std::function<void(const std::string&)>& on_note);

#pragma GCC visibility push(default)
extern "C" {

// Sets the listener of the calling thread, and returns the one before. Either may be null.
Listener WhetProviderListen(Listener listener) noexcept;

// These need a listener, and the session must outlive the call. They end with one kAnswer, which is
// JSON for kHostOk and otherwise the error's message.

// Answers with `stayed_behind`, and `pieces` as Session::Describe gives them.
HostStatus WhetProviderDescribe(const char* handle) noexcept;
// Shares the time among the pieces as their runs have, and answers with a list of their results.
HostStatus WhetProviderTune(const char* handle, double seconds) noexcept;
}
#pragma GCC visibility pop

}  // namespace whet::provider
