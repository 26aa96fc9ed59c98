// What the scheduler and the other roles tell each other. `lay_out` writes to a `Writer`, or reads from a `Reader`.
#pragma once

#include "ps/wire/job_settings.h"
#include "ps/wire/wire.h"

namespace hetu::ps {

template <class Wire>
void lay_out_timeout(Wire& wire, double& seconds) {
  wire.real(seconds);
  expect(seconds > 0 && seconds <= 1e9, "{} is no timeout", seconds);
}

struct Join {
  static constexpr Kind kKind = Kind::Join;

  template <class Wire>
  void lay_out(Wire& wire) {
    wire.integer(role, Role::Server).key(rank).integer(workers, kMaxMembers).integer(servers, kMaxMembers);
    lay_out_timeout(wire, timeout);
    wire.text(process).text(endpoint);
  }

  Role role = Role::Worker;
  int64_t rank = -1;  ///< The one that it wants, if any.
  int workers = 0;
  int servers = 0;
  double timeout = 0;
  std::string process;   ///< Such as "pid 7 on box".
  std::string endpoint;  ///< Where a server listens.
};

struct Welcome {
  static constexpr Kind kKind = Kind::Welcome;

  struct Server {
    std::string name;
    std::string endpoint;
  };

  template <class Wire>
  void lay_out(Wire& wire) {
    size_t count = servers.size();
    wire.integer(rank, kMaxMembers).text(token).integer(count, size_t{kMaxMembers});
    servers.resize(count);
    for (Server& server : servers) wire.text(server.name).text(server.endpoint);
  }

  int rank = 0;
  std::string token;  ///< By which servers know the job's workers.
  std::vector<Server> servers;
};

struct Beat {
  static constexpr Kind kKind = Kind::Beat;

  template <class Wire>
  void lay_out(Wire& wire) {
    lay_out_timeout(wire, timeout);
    wire.text(awaited);
  }

  double timeout = 0;
  std::string awaited;  ///< From the scheduler: those who have yet to join, or else to finish.
};

/// A worker's text at a barrier, or from the scheduler those of all workers.
struct Meet {
  static constexpr Kind kKind = Kind::Meet;

  template <class Wire>
  void lay_out(Wire& wire) {
    size_t count = texts.size();
    wire.integer(count, size_t{kMaxMembers});
    texts.resize(count);
    for (std::string& text : texts) wire.text(text);
  }

  std::vector<std::string> texts;
};

/// A worker's first message to a server.
struct Hello {
  static constexpr Kind kKind = Kind::Hello;

  template <class Wire>
  void lay_out(Wire& wire) {
    wire.integer(rank, kMaxMembers).text(token);
  }

  int rank = 0;
  std::string token;
};

template <class Content>
Writer written(Content content) {
  Writer writer(Content::kKind);
  content.lay_out(writer);
  return writer;
}

template <class Content>
Content read(Reader& reader) {
  Content content;
  content.lay_out(reader);
  return content;
}

}  // namespace hetu::ps
