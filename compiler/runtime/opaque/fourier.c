// The discrete Fourier transform in n log n steps, always in f64.
//
// A length with only small prime factors takes one pass for each, in Stockham's order: a pass goes
// from one buffer to the other, and nothing is left to permute. Any other length is Bluestein's
// convolution with a chirp, which is done by transforms of a longer length that has small factors.
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "compiler/runtime/opaque/common.h"
#include "compiler/runtime/opaque/opaque.h"

// The real part and the imaginary.
typedef double Complex __attribute__((vector_size(16)));

// A pass costs time in proportion to its radix. Beyond this one, the convolution is faster.
enum { kLargestRadix = 61 };

struct Transform {
  int64_t rows;
  int64_t length;
  int64_t channels;
  int64_t bins;
  bool inverse;
  enum Element element;
  int64_t pieces;
  int64_t padded;    // The length that passes work on: `length`, or less than three times that.
  Complex* roots;    // exp(-2 pi i k / padded).
  Complex* buffers;  // Two of `padded` for each piece.
  Complex* chirp;    // exp(-pi i k k / length). Only for the convolution, as is `filter`.
  Complex* filter;   // The transform of the chirp's conjugate, over `padded`.
};

static inline Complex TimesI(Complex a) { return (Complex){-a[1], a[0]}; }
static inline Complex Conjugate(Complex a) { return (Complex){a[0], -a[1]}; }
static inline Complex Times(Complex a, Complex b) { return a * b[0] + TimesI(a) * b[1]; }

// The radix of the next pass over a length above 1, or 0 if there is no small one.
static int NextRadix(int64_t length) {
  if (length % 4 == 0) return 4;
  for (int radix = 2; radix <= kLargestRadix; ++radix) {
    if (length % radix == 0) return radix;
  }
  return 0;
}

static int64_t PaddedLength(int64_t length) {
  int64_t rest = length;
  while (rest > 1 && NextRadix(rest) != 0) rest /= NextRadix(rest);
  if (rest == 1) return length;
  int64_t power = 4;
  while (power < 2 * length) power *= 2;
  return power / 4 * 3 >= 2 * length ? power / 4 * 3 : power;
}

static struct Transform TransformOf(const struct WhetCall* call) {
  const int64_t* s = call->sizes;
  struct Transform job = {s[0], s[1], s[2], s[3], s[4] != 0, (enum Element)s[5], s[6]};
  job.padded = PaddedLength(job.length);
  job.roots = (Complex*)call->shared;
  job.buffers = job.roots + job.padded;
  job.chirp = job.buffers + 2 * job.padded * job.pieces;
  job.filter = job.chirp + job.length;
  return job;
}

// Most roots are a product of two others, since a sine costs as much as twenty products.
static void FillRoots(Complex* roots, int64_t count) {
  int64_t block = 1;
  while (block * block < count) block *= 2;
  for (int64_t k = 0; k < count; k += k < block ? 1 : block) {
    const double angle = -2 * M_PI * (double)k / (double)count;
    roots[k] = (Complex){cos(angle), sin(angle)};
  }
  for (int64_t k = block; k < count; k += block) {
    for (int64_t j = 1; j < Lesser(block, count - k); ++j) roots[k + j] = Times(roots[k], roots[j]);
  }
}

// Transforms x[0], x[step], ... into `y`. `unit` holds the roots of the radix.
WHET_SPECIALIZED void Butterfly(int radix, const Complex* unit, const Complex* x, int64_t step,
                                Complex* y) {
  if (radix == 2) {
    y[0] = x[0] + x[step];
    y[1] = x[0] - x[step];
  } else if (radix == 4) {
    const Complex even = x[0] + x[2 * step];
    const Complex odd = x[step] + x[3 * step];
    const Complex gap = x[0] - x[2 * step];
    const Complex turned = TimesI(x[step] - x[3 * step]);
    y[0] = even + odd;
    y[1] = gap - turned;
    y[2] = even - odd;
    y[3] = gap + turned;
  } else {
    // Terms j and radix - j have conjugate factors, as have results k and radix - k.
    y[0] = x[0];
    for (int k = 1; k <= radix / 2; ++k) {
      Complex even = x[0];
      Complex odd = {0, 0};
      for (int j = 1, power = k; j <= radix / 2; ++j) {
        even += (x[j * step] + x[(radix - j) * step]) * unit[power][0];
        odd += (x[j * step] - x[(radix - j) * step]) * unit[power][1];
        power += power + k < radix ? k : k - radix;
      }
      y[0] += x[k * step] + x[(radix - k) * step];
      y[k] = even + TimesI(odd);
      y[radix - k] = even - TimesI(odd);
    }
  }
}

// Splits each of `stride` interleaved transforms into `radix` shorter ones.
WHET_SPECIALIZED void FourierPass(int radix, const struct Transform* job, int64_t stride,
                                  const Complex* restrict from, Complex* restrict to) {
  const int64_t step = job->padded / radix;
  Complex unit[kLargestRadix];
  for (int k = 0; k < radix; ++k) unit[k] = job->roots[k * step];
  for (int64_t begin = 0; begin < step; begin += stride) {
    Complex twiddles[kLargestRadix];
    for (int k = 1; k < radix; ++k) twiddles[k] = job->roots[k * begin];
    for (int64_t i = 0; i < stride; ++i) {
      Complex y[kLargestRadix];
      Butterfly(radix, unit, from + begin + i, step, y);
      Complex* out = to + begin * radix + i;
      out[0] = y[0];
      for (int k = 1; k < radix; ++k) {
        out[k * stride] = begin == 0 ? y[k] : Times(y[k], twiddles[k]);
      }
    }
  }
}

// Transforms `padded` values. Returns `values` or `spare`, whichever has the result.
static Complex* FourierPasses(const struct Transform* job, Complex* values, Complex* spare) {
  for (int64_t stride = 1; stride < job->padded;) {
    const int radix = NextRadix(job->padded / stride);
    if (radix == 2) FourierPass(2, job, stride, values, spare);
    if (radix == 3) FourierPass(3, job, stride, values, spare);
    if (radix == 4) FourierPass(4, job, stride, values, spare);
    if (radix == 5) FourierPass(5, job, stride, values, spare);
    if (radix > 5) FourierPass(radix, job, stride, values, spare);
    Complex* const result = spare;
    spare = values;
    values = result;
    stride *= radix;
  }
  return values;
}

static void PrepareChirp(const struct Transform* job) {
  const int64_t length = job->length;
  Complex* values = job->buffers;
  FillRoots(values, 2 * length);
  for (int64_t k = 0, square = 0; k < length; ++k) {
    job->chirp[k] = values[square];
    square += 2 * k + 1;
    if (square >= 2 * length) square -= 2 * length;
  }
  memset(values, 0, job->padded * sizeof *values);
  for (int64_t k = 0; k < length; ++k) {
    values[k] = values[k == 0 ? 0 : job->padded - k] = Conjugate(job->chirp[k]);
  }
  values = FourierPasses(job, values, values + job->padded);
  for (int64_t k = 0; k < job->padded; ++k) job->filter[k] = values[k] * (1 / (double)job->padded);
}

// Transforms the first `length` values of two adjacent buffers, and returns where the result is.
static Complex* ConvolveWithChirp(const struct Transform* job, Complex* buffers) {
  for (int64_t k = 0; k < job->length; ++k) buffers[k] = Times(buffers[k], job->chirp[k]);
  memset(buffers + job->length, 0, (job->padded - job->length) * sizeof *buffers);
  Complex* values = FourierPasses(job, buffers, buffers + job->padded);
  for (int64_t k = 0; k < job->padded; ++k)
    buffers[k] = Conjugate(Times(values[k], job->filter[k]));
  values = FourierPasses(job, buffers, buffers + job->padded);
  for (int64_t k = 0; k < job->bins; ++k) values[k] = Times(Conjugate(values[k]), job->chirp[k]);
  return values;
}

static inline double SignalAt(enum Element element, const void* signal, int64_t offset) {
  return element == kElementF32 ? ((const float*)signal)[offset] : ((const double*)signal)[offset];
}

// The inverse transform is the conjugate of the transform of the conjugate, over the length.
WHET_SPECIALIZED void TransformRow(enum Element element, const struct WhetCall* call,
                                   const struct Transform* job, int64_t row, Complex* buffers) {
  const double sign = job->inverse ? -1 : 1;
  const void* signal = call->arguments[0];
  for (int64_t k = 0; k < job->length; ++k) {
    const int64_t at = (row * job->length + k) * job->channels;
    buffers[k] = (Complex){SignalAt(element, signal, at),
                           job->channels == 2 ? sign * SignalAt(element, signal, at + 1) : 0};
  }
  Complex* values = job->padded == job->length ? FourierPasses(job, buffers, buffers + job->padded)
                                               : ConvolveWithChirp(job, buffers);
  // These bins of a real signal are real. Left to rounding, their phase could be pi or -pi.
  if (job->channels == 1) values[0][1] = 0;
  if (job->channels == 1 && job->length % 2 == 0) values[job->length / 2][1] = 0;
  const Complex scale = (Complex){1, sign} / (job->inverse ? (double)job->length : 1);
  void* result = call->arguments[1];
  for (int64_t k = 0; k < job->bins; ++k) {
    const Complex value = values[k] * scale;
    for (int part = 0; part < 2; ++part) {
      const int64_t at = (row * job->bins + k) * 2 + part;
      if (element == kElementF32) ((float*)result)[at] = (float)value[part];
      if (element == kElementF64) ((double*)result)[at] = value[part];
    }
  }
}

static void TransformPieces(struct WhetCall* call, int64_t begin, int64_t end, char* scratch) {
  (void)scratch;
  const struct Transform job = TransformOf(call);
  Complex* buffers = job.buffers + begin * 2 * job.padded;
  const int64_t last = PieceBegin(job.rows, end, job.pieces);
  for (int64_t row = PieceBegin(job.rows, begin, job.pieces); row < last; ++row) {
    if (job.element == kElementF32) TransformRow(kElementF32, call, &job, row, buffers);
    if (job.element == kElementF64) TransformRow(kElementF64, call, &job, row, buffers);
  }
}

void WhetOpaqueFourier(struct WhetCall* call) {
  const int64_t rows = call->sizes[0];
  const int64_t bins = call->sizes[3];
  if (rows == 0 || bins == 0) return;
  const struct Transform job = TransformOf(call);
  FillRoots(job.roots, job.padded);
  if (job.padded != job.length) PrepareChirp(&job);
  ShareOut(call, TransformPieces, job.pieces, 5 * job.rows * job.padded);
}
