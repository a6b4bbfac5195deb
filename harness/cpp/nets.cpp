// AE1d, Discriminator and AE2d on libtorch, layer for layer as in harness/workloads.
// harness/cases/libtorch.py starts this with the Python nets' weights and inputs as raw float32.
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
double field(const std::string& request, const std::string& key) {
  const size_t at = request.find('"' + key + "\":");
  std::istringstream text(at == std::string::npos ? "0" : request.substr(at + key.size() + 3));
  double value = 0;
  text >> value;
  return value;
}

bool is_set(const std::string& request, const std::string& key) {
  return request.find('"' + key + "\": true") != std::string::npos;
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
  const bool each = is_set(request, "synchronise_each");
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
  if (cuda && !each) marks = {marks[0], now()};  // those between show only the launches

  std::ostringstream reply;
  reply.precision(12);
  reply << R"({"ok": {"faults": )" << faults() - faults_before
        << R"(, "waited": )" << longest_wait(waits_before)
        << R"(, "peak_memory": )" << peak_memory() << R"(, "peak_gpu_memory": null, "nanoseconds": [)";
  for (size_t i = 1; i < marks.size(); ++i) reply << (i > 1 ? ", " : "") << marks[i] - marks[i - 1];
  return reply.str() + "]}}";
}

// As Python's json module spells it.
std::string number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  std::ostringstream text;
  text.precision(17);
  text << value;
  return text.str();
}

// Answers CheckStep and ReadPieces as harness/outputs.py does.
class Check {
 public:
  explicit Check(nn::Sequential net) : net_(std::move(net)) {}

  std::string step(const std::function<Tensor()>& run, const std::string& request) {
    const bool first = initial_.empty(), last = is_set(request, "last");
    if (first) begin(field(request, "nudge"));
    pieces_.clear();
    std::string leaves = leaf("output", "output", run(), 0);
    std::string weights;
    bool moved = false;
    for (const auto& each : net_->named_parameters()) {
      const Tensor& value = each.value();
      if (!last || !value.grad().defined()) continue;
      const double distance = norm(value.detach() - initial_[each.key()]);
      moved = moved || distance != 0;
      weights += ", " + leaf(each.key(), "weight", value, distance);
    }
    if (moved) {
      leaves += weights;
      for (const auto& each : net_->named_buffers()) {
        leaves += ", " + leaf(each.key(), "weight", each.value(), norm(each.value()));
      }
    }
    for (const auto& each : net_->named_parameters()) {
      const Tensor& gradient = each.value().grad();
      if (gradient.defined() && (first || (last && !moved))) {
        leaves += ", " + leaf(each.key(), "gradient", gradient, norm(gradient));
      }
    }
    const std::string tf32 = net_->parameters()[0].is_cuda() ? R"("tf32")" : "";  // cuDNN's default
    return R"({"ok": {"precisions": [)" + tf32 + R"(], "leaves": [)" + leaves + "]}}";
  }

  std::string read(const std::string& request) {
    std::string sizes, data;
    for (size_t at = 0; (at = request.find("\"cpp-", at)) != std::string::npos;) {
      const size_t end = request.find('"', ++at);
      const Tensor& piece = pieces_.at(request.substr(at, end - at));
      sizes += " " + std::to_string(piece.nbytes());
      data.append(static_cast<const char*>(piece.data_ptr()), piece.nbytes());
    }
    return "pieces:" + sizes + "\n" + data;
  }

 private:
  static double norm(const Tensor& tensor) { return tensor.to(torch::kFloat).norm().item<double>(); }

  void begin(double nudge) {
    torch::manual_seed(1);
    for (const auto& each : net_->named_parameters()) {
      const Tensor values = each.value().variable_data();
      const auto noise = [&] { return (torch::rand_like(values) - 0.5) * 2 * nudge; };
      if (nudge != 0) {
        values.add_(noise() * values * values.ne(values.round()));
        const Tensor& gradient = each.value().grad();
        if (gradient.defined()) gradient.add_(noise() * gradient.abs().mean());
      }
      initial_[each.key()] = values.clone();
    }
  }

  std::string leaf(const std::string& name, const char* role, const Tensor& tensor, double size) {
    const Tensor flat = tensor.detach().cpu().contiguous().view(-1);
    const int64_t width = tensor.dim() ? tensor.size(-1) : 1;
    const char* dtype = tensor.is_floating_point() ? "float32" : "int64";
    std::ostringstream text;
    text << R"({"name": ")" << name << R"(", "role": ")" << role << R"(", "dtype": ")" << dtype
         << R"(", "stored": ")" << dtype << R"(", "shape": )" << tensor.sizes()
         << R"(, "nans": )" << flat.isnan().sum().item<int64_t>() << R"(, "norm": )" << number(size);
    if (flat.numel() == 1 && flat.is_floating_point()) {
      text << R"(, "value": )" << number(flat.item<double>());
    }
    const char* before = R"(, "pieces": [")";
    for (const Tensor& piece : flat.split((1 << 20) / width * width)) {
      const std::string bytes(static_cast<const char*>(piece.data_ptr()), piece.nbytes());
      const std::string digest = "cpp-" + std::to_string(std::hash<std::string>()(bytes));
      pieces_[digest] = piece;
      text << before << digest << '"';
      before = R"(, ")";
    }
    return text.str() + "]}";
  }

  nn::Sequential net_;
  std::map<std::string, Tensor> initial_, pieces_;
};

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
  Check check(net);
  char* line = nullptr;
  size_t room = 0;
  while (parked([&] {
    reply += '\n';
    return fwrite(reply.data(), reply.size(), 1, replies) == 1 && fflush(replies) == 0 &&
           getline(&line, &room, requests) > 0;
  })) {
    const std::string request = line;
    if (request.find("\"Turn\"") != std::string::npos) {
      reply = turn(step, device.is_cuda(), request);
    } else if (request.find("\"CheckStep\"") != std::string::npos) {
      reply = check.step(step, request);
    } else {
      reply = check.read(request);
    }
  }
}
