#include "comm/pmi_service.h"

#include <sys/socket.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>
#include <thread>
#include <utility>

namespace hetu::comm {
namespace {

using Fields = std::map<std::string, std::string>;

/// Of words such as "key=value". A later one wins.
void add_fields(const std::string& text, Fields& fields) {
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    const size_t equals = word.find('=');
    if (equals != std::string::npos) fields[word.substr(0, equals)] = word.substr(equals + 1);
  }
}

/// A key-value store, whose new entries reach the other ranks at the next barrier.
class PmiStore {
 public:
  PmiStore(Rendezvous& rendezvous, int ranks) : rendezvous_(rendezvous), ranks_(ranks) {}

  std::string answer(const std::string& request) {
    Fields fields;
    add_fields(request, fields);
    const std::string& command = fields["cmd"];
    if (command == "init") return "response_to_init pmi_version=1 pmi_subversion=1 rc=0";
    if (command == "get_maxes") return "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024";
    if (command == "get_appnum") return "appnum rc=0 appnum=0";
    if (command == "get_universe_size") return message("universe_size rc=0 size={}", ranks_);
    if (command == "get_my_kvsname") return "my_kvsname rc=0 kvsname=hetu_" + rendezvous_.token();
    if (command == "finalize") return "finalize_ack rc=0";
    if (command == "put") {
      unshared_ += message("{}={} ", fields["key"], values_[fields["key"]] = fields["value"]);
      return "put_result rc=0";
    }
    if (command == "get") {
      const auto found = values_.find(fields["key"]);
      return found != values_.end() ? "get_result rc=0 value=" + found->second : "get_result rc=-1 msg=key_not_found";
    }
    if (command == "barrier_in") {
      for (const std::string& entries : rendezvous_.all_gather(std::exchange(unshared_, {})))
        add_fields(entries, values_);
      return "barrier_out rc=0";
    }
    // The others hear from the rendezvous that this rank has died.
    if (command == "abort") std::_Exit(1);
    return "error rc=-1 msg=not_offered";
  }

 private:
  Rendezvous& rendezvous_;
  int ranks_;
  Fields values_;
  std::string unshared_;
};

void answer_requests(int socket, PmiStore store) try {
  std::string request;
  for (char next = 0;;) {
    const ssize_t received = recv(socket, &next, 1, 0);
    if (received < 0 && errno == EINTR) continue;
    if (received <= 0) return;
    if (next != '\n') {
      request += next;
      continue;
    }
    const std::string reply = message("cmd={}\n", store.answer(std::exchange(request, {})));
    send(socket, reply.data(), reply.size(), MSG_NOSIGNAL);
  }
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the thread that waits for MPI asks the rendezvous why
}

}  // namespace

void serve_pmi(Rendezvous& rendezvous, const Launcher& launcher) {
  std::array<int, 2> ends{};
  const int status = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  require(status == 0, ErrorKind::Communication, "cannot open a socket: {}", std::strerror(errno));
  setenv("PMI_FD", std::to_string(ends[0]).c_str(), 1);
  setenv("PMI_RANK", std::to_string(launcher.checked_rank()).c_str(), 1);
  setenv("PMI_SIZE", std::to_string(launcher.ranks).c_str(), 1);
  setenv("MPIR_CVAR_PMI_VERSION", "1", 1);
  unsetenv("PMI_PORT");
  std::thread(answer_requests, ends[1], PmiStore(rendezvous, launcher.ranks)).detach();
}

}  // namespace hetu::comm
