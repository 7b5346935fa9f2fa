/* Helpers of the C kernels, one to a paragraph; a kernel gets those that it calls. None has a
   branch or a library call, so loops around them vectorise without any fast-math flag. */

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static inline uint32_t bits_of(float x) {
    return ((union { float number; uint32_t bits; }){.number = x}).bits;
}

static inline float float_of(uint32_t x) {
    return ((union { float number; uint32_t bits; }){.bits = x}).number;
}

static inline float mul_add(float a, float b, float c) {
#ifdef __FP_FAST_FMAF
    return __builtin_fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

static inline float from_bf16(uint16_t x) { return float_of((uint32_t)x << 16); }

static inline uint16_t to_bf16(float x) {
    const uint32_t bits = bits_of(x), nearest_even = bits + 0x7fff + (bits >> 16 & 1);
    return (x != x ? 0x7fc00000 : nearest_even) >> 16;
}

/* The largest exponent lands on fp32's, so scaling back leaves infinities and NaNs as they are. */
static inline float from_f16(uint16_t x) {
    const int32_t magnitude = (x & 0x7fff) << 13;
    const float normal = float_of(magnitude + 0x70000000) * 0x1p-112f;
    const float subnormal = float_of(magnitude + 0x38800000) - 0x1p-14f;
    return float_of(bits_of(magnitude < 0x800000 ? subnormal : normal) | (uint32_t)(x & 0x8000) << 16);
}

/* Beside 2^13 times x's power of two, fp32 has the spacing of fp16, so the addition rounds. */
static inline uint16_t to_f16(float x) {
    const int32_t magnitude = bits_of(x) & 0x7fffffff;
    const int32_t clamped = magnitude < 0x47800000 ? magnitude : 0x47800000;
    const int32_t power = (clamped > 0x38800000 ? clamped : 0x38800000) & 0x7f800000;
    const int32_t pivot = power + (13 << 23);
    const int32_t steps = bits_of(float_of(clamped) + float_of(pivot)) - pivot;
    const int32_t quiet = (0x7f800000 - magnitude) >> 31 & 0x200;
    return (steps + ((power - 0x38800000) >> 13)) | quiet | (bits_of(x) >> 16 & 0x8000);
}

/* 2^n * e^r with |r| <= ln(2) / 2. The power is applied in two halves, to reach the subnormals. */
static inline float vector_exp(float x) {
    x = x < -105.0f ? -105.0f : x;
    x = x > 89.0f ? 89.0f : x;
    const float shifted = mul_add(x, 1.44269504f, 0x1.8p23f), n = shifted - 0x1.8p23f;
    const float r = mul_add(n, -1.42860677e-6f, mul_add(n, -0.693145752f, x));
    float p = mul_add(0.000199004305f, r, 0.00139345342f);
    p = mul_add(p, r, 0.00833329708f);
    p = mul_add(p, r, 0.0416664569f);
    p = mul_add(p, r, 0.166666667f);
    p = mul_add(p, r, 0.5f);
    p = mul_add(p, r * r, r) + 1.0f;
    const int32_t power = bits_of(shifted) - 0x4b400000, half = power >> 1;
    return p * float_of((uint32_t)(half + 127) << 23) * float_of((uint32_t)(power - half + 127) << 23);
}

/* Least-squares fits: of erf(x) / x below 1, and of log(erfc(x)) from 1 to 4. */
static inline float vector_erf(float x) {
    const float square = x * x, size = __builtin_fabsf(x), a = size > 4.0f ? 4.0f : size;
    float near = mul_add(7.8824972e-05f, square, -0.000801885502f);
    near = mul_add(near, square, 0.00518931195f);
    near = mul_add(near, square, -0.0268543288f);
    near = mul_add(near, square, 0.112835975f);
    near = mul_add(near, square, -0.376126269f);
    near = mul_add(near, square, 0.128379167f);
    float far = mul_add(-2.17903214e-05f, a, 0.000442607677f);
    far = mul_add(far, a, -0.00421111434f);
    far = mul_add(far, a, 0.025226628f);
    far = mul_add(far, a, -0.10844885f);
    far = mul_add(far, a, -0.633190559f);
    far = mul_add(far, a, -1.12959391f);
    far = mul_add(far, a, 0.000191478501f);
    return size < 1.0f ? mul_add(near, x, x) : __builtin_copysignf(1.0f - vector_exp(far), x);
}
