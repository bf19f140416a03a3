// Prints the schedule that the database in argv[1] gives for a small workload.

#include <whet/client.h>

#include <cstdio>

int main(int /*argc*/, char** argv) {
  const whet::Client client = whet::Client::OpenFile(argv[1]);
  const whet::Client::Result result =
      client.Find({{"input X: f32[64]\noutput Y[i]: f32[64] = X[i] * 2"}});
  std::puts(result.ok() ? result.answers[0].schedule.c_str() : result.message.c_str());
  return result.ok() ? 0 : 1;
}
