/* What the C printer's text means in OpenCL C. The host defines `has_` and the name of each
   extension that the device reports: some compilers define the macros of all that they know. */

#define RL_FOR_ALL_LANES(define) define(1, ) define(2, 2) define(4, 4) define(8, 8) define(16, 16)

#define int8_t char
#define int16_t short
#define int32_t int
#define int64_t long
#define uint8_t uchar
#define uint16_t ushort
#define uint32_t uint
#define uint64_t ulong
#define INT32_MIN INT_MIN
#define INT64_MIN LONG_MIN
#define INT64_C(digits) digits##L
#define UINT64_C(digits) digits##UL

#define fabsf fabs
#define sqrtf sqrt
#define floorf floor
#define ceilf ceil
#define truncf trunc
#define rintf rint

#define rl_leading_zeros32(value) ((int)clz((uint)(value)))
#define rl_leading_zeros64(value) ((int)clz((ulong)(value)))
#define rl_bits_of_float32 as_uint
#define rl_bits_of_float64 as_ulong
#define rl_float32_of_bits as_float
#define rl_float64_of_bits as_double

#define RL_ACCESSORS(dtype, type) \
    static type rl_load_##dtype(global const uchar *from) { return *(global const type *)from; } \
    static void rl_store_##dtype(global uchar *to, type value) { *(global type *)to = value; }
RL_ACCESSORS(int16, short)
RL_ACCESSORS(int32, int)
RL_ACCESSORS(int64, long)
RL_ACCESSORS(uint16, ushort)
RL_ACCESSORS(uint32, uint)
RL_ACCESSORS(uint64, ulong)
RL_ACCESSORS(float16, ushort)
RL_ACCESSORS(float32, float)
#ifdef has_cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
RL_ACCESSORS(float64, double)
#endif

/* A float16 is kept as its bits. Without the extension, `half` exists only behind a pointer. */
#ifdef has_cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define RL_HALF_MULTIPLY_ADD(lanes, n) as_ushort##n(as_half##n(a) * as_half##n(b) + as_half##n(c))
#define RL_CONVERSIONS(lanes, n) \
    static float##n rl_widen##lanes(ushort##n bits) \
    { return convert_float##n(as_half##n(bits)); } \
    static ushort##n rl_narrow##lanes(float##n x) \
    { return as_ushort##n(convert_half##n##_rte(x)); }
#else
#define RL_HALF_MULTIPLY_ADD(lanes, n) \
    rl_narrow##lanes(rl_widen##lanes(a) * rl_widen##lanes(b) + rl_widen##lanes(c))
#define RL_CONVERSIONS(lanes, n) \
    static float##n rl_widen##lanes(ushort##n bits) \
    { return vload_half##n(0, (private half *)&bits); } \
    static ushort##n rl_narrow##lanes(float##n x) \
    { \
        ushort##n bits; \
        vstore_half##n##_rte(x, 0, (private half *)&bits); \
        return bits; \
    }
#endif
RL_FOR_ALL_LANES(RL_CONVERSIONS)

/* Only these may be fused. Elsewhere the different rounding could change a quantized result. */
#pragma OPENCL FP_CONTRACT ON
#define RL_MULTIPLY_ADDS(lanes, n) \
    static float##n rl_multiply_add##lanes(float##n a, float##n b, float##n c) \
    { return a * b + c; } \
    static ushort##n rl_half_multiply_add##lanes(ushort##n a, ushort##n b, ushort##n c) \
    { return RL_HALF_MULTIPLY_ADD(lanes, n); }
RL_FOR_ALL_LANES(RL_MULTIPLY_ADDS)
#pragma OPENCL FP_CONTRACT OFF

/* The sum of the products of two words' signed bytes. A driver may report an extension and yet
   keep it from its compiler, so the last form is always there. */
#if defined(has_cl_khr_integer_dot_product) \
    && defined(__opencl_c_integer_dot_product_input_4x8bit_packed)
static int rl_dot(int a, int b) { return dot_4x8packed_ss_int(as_uint(a), as_uint(b)); }
#elif defined(has_cl_arm_integer_dot_product_int8) && defined(cl_arm_integer_dot_product_int8)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
static int rl_dot(int a, int b) { return arm_dot(as_char4(a), as_char4(b)); }
#else
static int rl_dot(int a, int b)
{
    const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
    return products.s0 + products.s1 + products.s2 + products.s3;
}
#endif
