#include "ps/wire/job_settings.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <random>
#include <thread>

#include "core/launcher.h"
#include "hetu/core/timeout.h"
#include "ps/wire/descriptor.h"
#include "ps/wire/waiting.h"

namespace hetu::ps {
namespace {

constexpr std::string_view kEverywhere = "0.0.0.0";

std::string variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? text : "";
}

std::string required(const char* name) {
  std::string text = variable(name);
  require(!text.empty(), ErrorKind::Value,
          "{} is not set. Start the job with `heturun -n WORKERS -s SERVERS`, or set DMLC_PS_ROOT_URI, "
          "DMLC_PS_ROOT_PORT, DMLC_NUM_WORKER and DMLC_NUM_SERVER for every role",
          name);
  return text;
}

int number_within(const char* name, int least, int most) {
  const std::string text = required(name);
  const int value = number_in_variable(name).value_or(-1);
  require(value >= least && value <= most, ErrorKind::Value, "{} is \"{}\", but must be a number from {} to {}", name,
          text, least, most);
  return value;
}

std::string digits_of(const sockaddr* address) {
  char text[INET_ADDRSTRLEN] = "";
  inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, text, sizeof text);
  return text;
}

/// `subject` is for the error, and ends with the host.
std::string address_of(const std::string& host, const std::string& subject, double patience) {
  const addrinfo hints{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  WaitNotice notice;
  for (const Stopwatch watch;;) {
    const int code = getaddrinfo(host.c_str(), nullptr, &hints, &found);
    if (code == 0) break;
    const std::string complaint = message("{}, which has no IPv4 address: {}", subject, gai_strerror(code));
    require(watch.seconds() < patience, ErrorKind::Value, "{}", complaint);
    notice.update(complaint + ". Waiting for one", kStartPatience);
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    check_for_interrupt();
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  return digits_of(found->ai_addr);
}

std::string resolved(const char* name) {
  const std::string host = required(name);
  return address_of(host, message("{} is \"{}\"", name, host), 0);
}

bool is_loopback(const std::string& address) { return address.starts_with("127."); }

/// The first address of this host for which `matches(interface, address)`.
template <class Matches>
std::optional<std::string> own_address(const Matches& matches) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
    if (matches(each->ifa_name, digits_of(each->ifa_addr))) return digits_of(each->ifa_addr);
  }
  return {};
}

bool is_own(const std::string& address) {
  const auto matches = [&](std::string_view, const std::string& own) { return own == address; };
  return is_loopback(address) || address == kEverywhere || own_address(matches);
}

/// Whether a host's name is loopback only on that host itself.
bool hides_address(const std::string& host, const std::string& address) {
  const bool names_loopback = is_loopback(host) || strcasestr(host.c_str(), "localhost") != nullptr;
  return address == kEverywhere || (is_loopback(address) && !names_loopback);
}

/// Connecting a datagram socket sends nothing, but picks the route.
std::string address_toward(const std::string& address, int port) {
  const Descriptor probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_in place = internet_address(address, port);
  auto* generic = reinterpret_cast<sockaddr*>(&place);
  socklen_t size = sizeof place;
  if (connect(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
    fail(ErrorKind::Communication, "there is no route to the scheduler at {}: {}", address, std::strerror(errno));
  }
  return digits_of(generic);
}

}  // namespace

JobSettings JobSettings::from_environment() {
  JobSettings job{.workers = number_within("DMLC_NUM_WORKER", 1, kMaxMembers),
                  .servers = number_within("DMLC_NUM_SERVER", 0, kMaxMembers),
                  .address = resolved("DMLC_PS_ROOT_URI"),
                  .port = port_in_variable("DMLC_PS_ROOT_PORT"),
                  .secret = secret_in_environment()};
  if (!job.secret.empty()) {
    job.security = Security::Curve;
  } else if (variable("HETU_PS_INSECURE") == "1") {
    job.security = Security::None;
  } else {
    require(is_own(job.address), ErrorKind::Value,
            "the scheduler is on another host, {}. Give every role the same HETU_JOB_SECRET of 64 hex digits, as "
            "heturun does, or set HETU_PS_INSECURE=1 to let anyone on the network read and change the job",
            job.address);
    return job;
  }
  job.listens_everywhere = hides_address(variable("DMLC_PS_ROOT_URI"), job.address);
  return job;
}

bool JobSettings::is_in_environment() {
  const auto names = {"DMLC_ROLE", "DMLC_NUM_WORKER", "DMLC_NUM_SERVER", "DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT"};
  return std::ranges::any_of(names, [](const char* name) { return !variable(name).empty(); });
}

JobSettings JobSettings::hosted_at(const std::string& host, int port, const std::string& secret) {
  JobSettings job{.address = "127.0.0.1", .port = port, .secret = secret};
  if (host.empty()) return job;
  job.security = secret.empty() ? Security::None : Security::Curve;
  job.address = address_of(host, message("rank 0 is on \"{}\"", host), job_timeout());
  job.listens_everywhere = hides_address(host, job.address);
  return job;
}

std::string JobSettings::scheduler_endpoint() const {
  if (security == Security::OwnUser) {
    const std::string name = message("ipc://@hetu-{}-{}", geteuid(), port);
    return secret.empty() ? name : message("{}-{}", name, static_cast<uint32_t>(std::hash<std::string>{}(secret)));
  }
  return message("tcp://{}:{}", address, port);
}

std::string JobSettings::endpoint_for_scheduler() const {
  return listens_everywhere ? message("tcp://{}:{}", kEverywhere, port) : scheduler_endpoint();
}

std::string JobSettings::route_to(const std::string& endpoint) const {
  if (!endpoint.starts_with(message("tcp://{}:", kEverywhere))) return endpoint;
  return message("tcp://{}{}", address, endpoint.substr(endpoint.rfind(':')));
}

std::string JobSettings::endpoint_for_server() const {
  if (security == Security::OwnUser) return message("{}-{}", scheduler_endpoint(), random_token());
  const auto at = [](std::string_view own) { return message("tcp://{}:*", own); };
  if (listens_everywhere) return at(kEverywhere);
  if (is_loopback(address)) return at(address);
  if (!variable("DMLC_NODE_HOST").empty()) return at(resolved("DMLC_NODE_HOST"));
  const std::string interface = variable("DMLC_INTERFACE");
  if (interface.empty()) return at(address_toward(address, port));
  const auto own = own_address([&](std::string_view name, const std::string&) { return name == interface; });
  require(own.has_value(), ErrorKind::Value, "DMLC_INTERFACE is \"{}\", which has no IPv4 address", interface);
  return at(*own);
}

std::optional<int> JobSettings::wanted_rank(Role role) {
  if (role == Role::Server) return number_in_variable("DMLC_SERVER_ID");
  const std::optional<int> given = number_in_variable("DMLC_WORKER_ID");
  return given ? given : number_in_variable(Launcher::find().rank_variable);
}

std::string name_of(Role role, int rank) { return message("{} {}", role == Role::Worker ? "worker" : "server", rank); }

std::string random_token() {
  std::random_device source("/dev/urandom");
  std::string token(32, '0');
  for (char& digit : token) digit = "0123456789abcdef"[source() % 16];
  return token;
}

std::string random_secret() {
  std::random_device source("/dev/urandom");
  std::string secret(kSecretBytes, '\0');
  for (char& byte : secret) byte = static_cast<char>(source());
  return secret;
}

std::string secret_in_environment() {
  const std::string digits = variable("HETU_JOB_SECRET");
  const bool valid = (digits.empty() || digits.size() == 2 * kSecretBytes) &&
                     digits.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos;
  require(valid, ErrorKind::Value, "HETU_JOB_SECRET must be 64 hex digits, such as `openssl rand -hex 32` prints");
  std::string secret;
  for (size_t i = 0; i < digits.size(); i += 2)
    secret += static_cast<char>(std::stoi(digits.substr(i, 2), nullptr, 16));
  return secret;
}

int port_in_variable(const char* name) { return number_within(name, 1, UINT16_MAX); }

}  // namespace hetu::ps
