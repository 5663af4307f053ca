// The tensor cores.
#pragma once
#include "decoder.h"

struct Products : Decoder {
  Action matrix_move() const {
    bool store = op == "stmatrix", turned = has("trans");
    if (!has("m8n8")) return {};
    return [=, where = address(!store, true), values = o[store]](Warp& w, u32 lanes) {
      whole_warp(lanes);
      u16* rows[32];
      for (size_t n = 0; n < 8 * values.size(); n++) rows[n] = (u16*)where(w, n, 16);
      for (size_t m = 0; m < values.size(); m++)
        for (int l = 0; l < 32; l++)
          for (int half = 0; half < 2; half++) {
            int column = l % 4 * 2 + half;
            u16 &there = turned ? rows[8 * m + column][l / 4] : rows[8 * m + l / 4][column],
                &here = ((u16*)&w[values[m]][l])[half];
            store ? there = here : here = there;
          }
    };
  }

  // A register operand of mma: blocks of 8 rows by 16 bytes, `tall` of them to a column. out[term][row].
  static void fragments(Warp& w, const std::vector<int>& registers, Type t, int tall, float out[16][256]) {
    int each = 32 / t.bits;
    for (size_t n = 0; n < registers.size(); n++)
      for (int l = 0; l < 32; l++)
        for (int e = 0; e < each; e++)
          out[(n / tall * 4 + l % 4) * each + e][n % tall * 8 + l / 4] =
              t.value(w[registers[n]][l] >> 16 * e);
  }

  // Tensor cores round their running sum towards zero, so its error grows with the number of terms.
  static u64 truncated(double sum) {
    return Type{'f', 32}.rounded(std::bit_cast<double>(std::bit_cast<u64>(sum) & ~0x1FFFFFFFull));
  }

  static void accumulate(Warp& w, const std::vector<int>& d, const std::vector<int>* c, int terms,
                         float a[16][256], float b[16][256]) {
    int columns = 2 * d.size();
    float product[16][256];
    for (int row = 0; row < 16; row++) {
      std::fill_n(product[row], columns, 0.f);
      for (int k = 0; k < terms; k++)
        for (int n = 0; n < columns; n++) product[row][n] += a[k][row] * b[k][n];
    }
    for (size_t n = 0; n < d.size(); n++)
      for (int l = 0; l < 32; l++) {
        float before = c ? std::bit_cast<float>(u32(w[(*c)[n]][l])) : 0;
        w[d[n]][l] =
            truncated(double(before) + product[n / 2 % 2 * 8 + l / 4][n / 4 * 8 + l % 4 * 2 + n % 2]);
      }
  }

  Action warp_product() const {
    if (types.size() != 4 || types[0].bits != 32 || !types[1].real() ||
        !(has("m16n8k16") || has("m16n8k8") || has("m16n8k4")))
      return {};
    return [o = o, t = types[1]](Warp& w, u32 lanes) {
      whole_warp(lanes);
      float a[16][256], b[16][256];
      fragments(w, o[1], t, 2, a), fragments(w, o[2], t, 1, b);
      accumulate(w, o[0], &o[3], o[2].size() * 128 / t.bits, a, b);
    };
  }

  // A shared operand of wgmma, from its descriptor. Returns a checksum; `out` may be null.
  static u64 described(Warp& w, u64 descriptor, Type t, bool turned, int first, int count,
                       float out[16][256]) {
    u64 start = (descriptor & 0x3FFF) << 4, leading = (descriptor >> 16 & 0x3FFF) << 4,
        stride = (descriptor >> 32 & 0x3FFF) << 4, sum = 0;
    int span = descriptor >> 62 ? 256 >> (descriptor >> 62) : 16, size = t.bits / 8, run = 16 / size;
    if (descriptor >> 49 & 7) throw Fault("a descriptor's base offset is not emulated");
    for (int row = first; row < first + count; row += turned ? run : 1)
      for (int k = 0; k < 2 * run; k += turned ? 1 : run) {
        u64 offset = !turned      ? row / 8 * stride + row % 8 * span + k / run * (span == 16 ? leading : 16)
                     : span == 16 ? row / 8 * stride + k % 8 * 16 + k / 8 * leading
                                  : row * 2 % span + row * 2 / span * leading + k % 8 * span + k / 8 * stride;
        u8* p = w.program->shared(swizzled(start + offset, span), 16);
        sum = (sum * 31 + ((u64*)p)[0]) * 31 + ((u64*)p)[1];
        for (int e = 0; out && e < run; e++)
          (turned ? out[k][row - first + e] : out[k + e][row - first]) =
              t.value(size == 2 ? ((u16*)p)[e] : ((u32*)p)[e]);
      }
    return sum;
  }

  // Multiplies at once, and checks at the wait that nobody changed the shared operands meanwhile.
  Action warpgroup_product() const {
    if (types.size() != 3 || types[0].bits != 32 || !types[1].real() || has("sp")) return {};
    bool held = o[1].size() > 1;
    return
        [=, o = o, t = types[1], turn_a = held ? 0 : at(6), turn_b = at(held ? 6 : 7)](Warp& w, u32 lanes) {
          whole_warp(lanes);
          if (w[o[4][0]][0] != 1 || w[o[5][0]][0] != 1) throw Fault("negated operands are not emulated");
          auto read = [=, &w, left = w[o[1][0]][0], right = w[o[2][0]][0], columns = 2 * o[0].size()](
                          float a[16][256], float b[16][256]) {
            return described(w, right, t, turn_b && w[turn_b][0], 0, columns, b) +
                   (held ? 0 : described(w, left, t, turn_a && w[turn_a][0], w.index % 4 * 16, 16, a));
          };
          float a[16][256], b[16][256];
          if (held) fragments(w, o[1], t, 2, a);
          w.products.open.push_back([=, sum = read(a, b)] {
            if (read(nullptr, nullptr) != sum) throw Fault("shared memory changed under a product in flight");
          });
          accumulate(w, o[0], w[o[3][0]][0] & 1 ? &o[0] : nullptr, 256 / t.bits, a, b);
        };
  }
};
