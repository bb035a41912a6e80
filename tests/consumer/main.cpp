// The main job through the library. It includes every public header.
#include <ckpt/async.h>
#include <ckpt/inspect.h>
#include <ckpt/items.h>
#include <ckpt/mpi.h>
#include <ckpt/run.h>
#include <ckpt/text.h>
#include <ckpt/transform.h>
#include <ckpt/tree.h>
#include <ckpt/verify.h>

#include <iostream>

// An argument names a checkpoint to verify first.
int main(int argc, char** argv) try {
  if (argc > 1 && !ckpt::verify(ckpt::open(argv[1])).findings.empty()) return 1;
  const std::vector<float> weights(12, 0.5F);
  ckpt::Checkpoint checkpoint;
  checkpoint.add(
      "w", ckpt::make_tensor(ckpt::DType::float32, {3, 4}, ckpt::host_memory(weights.data(), 48)));
  ckpt::async_save(checkpoint, "consumer.pdparams").wait();
  ckpt::save(ckpt::open("consumer.pdparams"), "consumer-folder/");
  const ckpt::VerifyReport report = ckpt::verify(checkpoint, ckpt::open("consumer-folder"));
  std::cout << "ckpt " << ckpt::version() << " compared " << ckpt::format_size(report.total_bytes)
            << '\n';
  return report.findings.empty() && report.total_bytes == 48 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
