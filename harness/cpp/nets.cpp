// AE1d, Discriminator and AE2d on libtorch, layer for layer as in harness/workloads.
// harness/libtorch.py starts this with the Python nets' weights and inputs as raw float32.
// usage: nets NET PHASE BATCH SIZE DEVICE THREADS CUDNN REQUEST_FD REPLY_FD DATA_FD FIRST_REPLY
#include <dirent.h>
#include <sched.h>
#include <sys/resource.h>
#include <torch/torch.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <functional>
#include <map>
#include <sstream>

namespace nn = torch::nn;
using torch::Tensor;

namespace {

nn::Conv2d down(int64_t in, int64_t out) {
  return nn::Conv2d(nn::Conv2dOptions(in, out, 4).stride(2).padding(1).bias(false));
}

nn::ConvTranspose2d up(int64_t in, int64_t out) {
  return nn::ConvTranspose2d(nn::ConvTranspose2dOptions(in, out, 4).stride(2).padding(1).bias(false));
}

nn::Sequential ae1d() {
  const int64_t widths[] = {300, 100, 33, 11, 3, 1, 3, 11, 33, 100, 300};
  nn::Sequential net;
  for (int i = 0; i < 10; ++i) {
    net->push_back(nn::Linear(widths[i], widths[i + 1]));
    if (i != 4 && i != 9) net->push_back(nn::ReLU());
  }
  return net;
}

nn::Sequential discriminator(int64_t size) {
  std::vector<int64_t> widths = {3, 64, 128, 256, 512};
  for (; size >= 64; size /= 2) widths.push_back(512);
  nn::Sequential net;
  for (size_t i = 0; i + 1 < widths.size(); ++i) {
    net->push_back(down(widths[i], widths[i + 1]));
    if (i > 0) net->push_back(nn::BatchNorm2d(widths[i + 1]));
    net->push_back(nn::LeakyReLU(nn::LeakyReLUOptions().negative_slope(0.2)));
  }
  net->push_back(nn::AdaptiveAvgPool2d(2));
  net->push_back(nn::Conv2d(nn::Conv2dOptions(512, 10, 2).bias(false)));
  net->push_back(nn::Flatten());
  net->push_back(nn::LogSoftmax(1));
  return net;
}

nn::Sequential ae2d() {
  const int64_t widths[] = {3, 64, 128, 256, 512, 512, 512};
  nn::Sequential net;
  for (int i = 0; i < 6; ++i) {
    net->push_back(down(widths[i], widths[i + 1]));
    if (i > 0 && i < 5) net->push_back(nn::BatchNorm2d(widths[i + 1]));
    if (i < 5) net->push_back(nn::ReLU());
  }
  for (int i = 6; i > 0; --i) {
    net->push_back(up(widths[i], widths[i - 1]));
    if (i == 1) break;
    net->push_back(nn::BatchNorm2d(widths[i - 1]));
    net->push_back(nn::ReLU());
  }
  net->push_back(nn::Tanh());
  return net;
}

void fill(Tensor tensor, FILE* data) {
  const size_t count = tensor.numel();
  TORCH_CHECK(fread(tensor.data_ptr(), sizeof(float), count, data) == count, "too few weights");
}

// The number after "key": in a request. Requests are flat and come from our own host.
int64_t field(const std::string& request, const std::string& key) {
  const size_t at = request.find('"' + key + "\":");
  return at == std::string::npos ? 0 : std::atoll(request.c_str() + at + key.size() + 3);
}

int64_t now() {
  const auto time = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(time).count();
}

int64_t faults() {
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

// Not getrusage, whose peak includes the Python process that this one replaced.
int64_t peak_memory() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.rfind("VmHWM:", 0) == 0) return std::atoll(line.c_str() + 6) * 1024;
  }
  return 0;
}

std::vector<pid_t> threads() {
  std::vector<pid_t> found;
  if (DIR* tasks = opendir("/proc/self/task")) {
    while (const dirent* entry = readdir(tasks)) {
      if (const pid_t thread = std::atoi(entry->d_name)) found.push_back(thread);
    }
    closedir(tasks);
  }
  return found;
}

// As in harness/cores.py: by thread, the nanoseconds that it has been ready and without a core.
std::map<pid_t, int64_t> waits() {
  std::map<pid_t, int64_t> found;
  for (const pid_t thread : threads()) {
    int64_t ran = 0, queued = 0;
    std::ifstream("/proc/self/task/" + std::to_string(thread) + "/schedstat") >> ran >> queued;
    found[thread] = queued;
  }
  return found;
}

double longest_wait(std::map<pid_t, int64_t> before) {
  int64_t longest = 0;
  for (const auto& each : waits()) longest = std::max(longest, each.second - before[each.first]);
  return longest / 1e9;
}

std::string turn(const std::function<Tensor()>& step, bool cuda, const std::string& request) {
  const auto synchronise = [cuda] {
    if (cuda) torch::cuda::synchronize();
  };
  const int64_t steps = field(request, "steps");
  const bool each = request.find("\"synchronise_each\": true") != std::string::npos;
  for (int64_t i = field(request, "warm"); i > 0; --i) step();
  synchronise();
  std::vector<int64_t> marks(steps + 1);
  const auto waits_before = waits();
  const int64_t faults_before = faults();
  marks[0] = now();
  for (int64_t i = 1; i <= steps; ++i) {
    step();
    if (each) synchronise();
    marks[i] = now();
  }
  synchronise();
  const int64_t ended = now();

  std::map<long, int> bins;
  for (int64_t i = 0; i < steps; ++i) {
    ++bins[std::lround(std::log(std::max<int64_t>(marks[i + 1] - marks[i], 1)) / std::log(1.01))];
  }
  std::ostringstream reply;
  reply.precision(12);
  reply << R"({"ok": {"seconds": )" << (ended - marks[0]) / 1e9 / steps
        << R"(, "faults": )" << double(faults() - faults_before) / steps
        << R"(, "waited": )" << longest_wait(waits_before)
        << R"(, "peak_memory": )" << peak_memory() << R"(, "peak_gpu_memory": null, "latencies": {)";
  const char* comma = "";
  for (const auto& bin : bins) {
    reply << comma << '"' << bin.first << "\": " << bin.second;
    comma = ", ";
  }
  return reply.str() + "}}}";
}

// As harness/outputs.py samples and packs a tensor.
Tensor sampled(const Tensor& tensor, int64_t most) {
  const Tensor flat = tensor.detach().reshape(-1);
  const int64_t stride = std::max<int64_t>(1, (flat.numel() + most - 1) / most);
  return flat.slice(0, 0, flat.numel(), stride).cpu().to(torch::kDouble).contiguous();
}

std::string base64(const Tensor& tensor) {
  static const char* digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const auto* bytes = static_cast<const uint8_t*>(tensor.data_ptr());
  const int64_t size = tensor.numel() * sizeof(double);
  std::string text;
  for (int64_t at = 0; at < size; at += 3) {
    uint32_t group = 0;
    for (int i = 0; i < 3; ++i) group = group << 8 | (at + i < size ? bytes[at + i] : 0);
    for (int i = 0; i < 4; ++i) text += at + i <= size ? digits[group >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

std::string packed(const std::string& name, const Tensor& tensor, int64_t most) {
  std::ostringstream text;
  text << R"({"name": ")" << name << R"(", "dtype": "float32", "shape": )" << tensor.sizes()
       << R"(, "has_nan": )" << (tensor.isnan().any().item<bool>() ? "true" : "false")
       << R"(, "float64": ")" << base64(sampled(tensor, most)) << "\"}";
  return text.str();
}

std::string outputs(const std::function<Tensor()>& step, nn::Sequential& net) {
  std::string tensors = packed("output", step(), 1 << 20);
  std::vector<Tensor> gradients;
  for (const Tensor& parameter : net->parameters()) {
    if (parameter.grad().defined()) gradients.push_back(sampled(parameter.grad(), 4096));
  }
  if (!gradients.empty()) {
    const Tensor joined = torch::cat(gradients);
    tensors += ", " + packed("gradients", joined, joined.numel());
  }
  const std::string tf32 = net->parameters()[0].is_cuda() ? "true" : "false";  // cuDNN's default
  return R"({"ok": {"inputs": null, "random": false, "tf32": )" + tf32 + R"(, "tensors": [)" +
         tensors + "]}}";
}

// As in harness/cores.py: the main thread waits on the first core, and the others off it.
bool parked(const std::function<bool()>& wait) {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) {
    int first = 0;
    while (!CPU_ISSET(first, &cores)) ++first;
    std::map<pid_t, cpu_set_t> usual;
    for (const pid_t thread : threads()) {
      if (sched_getaffinity(thread, sizeof cores, &cores) != 0) continue;
      usual[thread] = cores;
      if (thread == getpid()) {
        CPU_ZERO(&cores);
        CPU_SET(first, &cores);
      } else {
        CPU_CLR(first, &cores);
      }
      if (CPU_COUNT(&cores)) sched_setaffinity(thread, sizeof cores, &cores);
    }
    const bool result = wait();
    for (const auto& each : usual) sched_setaffinity(each.first, sizeof cores, &each.second);
    return result;
  }
#endif
  return wait();
}

}  // namespace

int main(int, char** argv) {
  const std::string name = argv[1], phase = argv[2], cudnn = argv[7];
  const int64_t batch = std::atoll(argv[3]), size = std::atoll(argv[4]);
  const torch::Device device{std::string(argv[5])};
  if (const int threads = std::atoi(argv[6])) torch::set_num_threads(threads);
  at::globalContext().setDeterministicCuDNN(cudnn == "deterministic");
  at::globalContext().setBenchmarkCuDNN(cudnn == "benchmark");
  FILE* requests = fdopen(std::atoi(argv[8]), "r");
  FILE* replies = fdopen(std::atoi(argv[9]), "w");
  FILE* data = fdopen(std::atoi(argv[10]), "r");

  const bool classifies = name == "discriminator";
  nn::Sequential net = name == "ae1d" ? ae1d() : classifies ? discriminator(size) : ae2d();
  Tensor x = name == "ae1d" ? torch::empty({batch, 300}) : torch::empty({batch, 3, size, size});
  for (const Tensor& parameter : net->parameters()) fill(parameter, data);
  fill(x, data);
  net->to(device);
  x = x.to(device);
  const Tensor labels = torch::arange(batch).remainder(10).to(device);
  torch::optim::Adam adam(net->parameters(), torch::optim::AdamOptions(1e-4).betas({0.5, 0.999}));

  const auto forward = [&] {
    const Tensor y = net->forward(x);
    return classifies ? torch::nll_loss(y, labels) : torch::mse_loss(y, x);
  };
  const auto clear = [&] {
    for (Tensor& parameter : net->parameters()) parameter.mutable_grad().reset();
  };
  Tensor kept = phase == "backward" || phase == "update" ? forward() : Tensor();
  if (phase == "update") kept.backward();
  if (phase == "test") net->eval();
  const std::map<std::string, std::function<Tensor()>> steps = {
      {"forward", forward},
      {"backward", [&] { clear(); kept.backward({}, /*retain_graph=*/true); return kept; }},
      {"update", [&] { adam.step(); return kept; }},
      {"test", [&] { torch::NoGradGuard off; return net->forward(x); }},
      {"all", [&] { clear(); Tensor loss = forward(); loss.backward(); adam.step(); return loss; }},
  };
  const auto& step = steps.at(phase);

  std::string reply = argv[11];
  char line[1024];
  while (parked([&] {
    return fprintf(replies, "%s\n", reply.c_str()) > 0 && fflush(replies) == 0 &&
           fgets(line, sizeof line, requests);
  })) {
    const std::string request = line;
    const bool is_turn = request.find("\"Turn\"") != std::string::npos;
    reply = is_turn ? turn(step, device.is_cuda(), request) : outputs(step, net);
  }
}
