// An instruction's parts. Each family turns them into an action, or into nothing if it is not emulated.
#pragma once
#include "types.h"

inline u64 swizzled(u64 at, int span) { return at ^ (at >> 7 & (span / 16 - 1)) << 4; }

struct Decoder {
  std::vector<std::string> parts;
  std::vector<Type> types;
  std::vector<std::vector<int>> o;
  std::string op;
  Type t{'b', 32};

  Decoder(const Instruction& i) : o(i.operands) {
    std::istringstream words(i.opcode);
    for (std::string p; getline(words, p, '.'); parts.push_back(p.substr(0, p.find(':')))) {
      int count = p.ends_with("x2") ? 2 : 1;
      if (p == "pred")
        types.push_back({'p', 1});
      else if (p.starts_with("bf16"))
        types.push_back({'h', 16, count});
      else if (p == "tf32")
        types.push_back({'t', 32});
      else if (p.size() > 1 && strchr("busf", p[0]) && isdigit(p[1]))
        types.push_back({p[0], atoi(&p[1]), count});
    }
    op = parts[0];
    if (!types.empty()) t = types.back();
  }
  bool has(const char* part) const { return std::find(parts.begin(), parts.end(), part) != parts.end(); }
  char rounding() const { return has("rz") ? 'z' : has("rm") ? 'm' : has("rp") ? 'p' : 'n'; }
  int at(size_t n) const { return n < o.size() ? o[n][0] : 0; }

  struct Address {
    int base, offset;
    bool shared, local = false;
    u8* operator()(Warp& w, int lane, u64 bytes) const {
      u64 at = w[base][lane] + w[offset][lane];
      if (at % bytes) throw Fault("misaligned address");
      if (local || at >> 61 == 1) return w.local(lane, u32(at), bytes);
      return shared || at >> 62 == 1 ? w.program->shared(u32(at), bytes) : w.launch->global(at, bytes);
    }
  };
  Address address(int n, bool shared) const { return {o[n][0], o[n][1], shared, has("local")}; }

  static void whole_warp(u32 lanes) {
    if (lanes != ALL) throw Fault("only some lanes reach this instruction");
  }

  template <class F>
  Action lanewise(F f) const {
    return [f, d = at(0), a = at(1), b = at(2), c = at(3), e = at(4)](Warp& w, u32 lanes) {
      u64 *D = w[d], *A = w[a], *B = w[b], *C = w[c], *E = w[e];
      each(lanes, [&](int l) { D[l] = f(A[l], B[l], C[l], E[l]); });
    };
  }
};
