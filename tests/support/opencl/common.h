// The few OpenCL built-ins that these kernels need, since they compile with no library.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

#define THREADS 256
#define KERNEL kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
#define THREAD ((int)__builtin_amdgcn_workitem_id_x())
#define GROUP_X ((int)__builtin_amdgcn_workgroup_id_x())
#define GROUP_Y ((int)__builtin_amdgcn_workgroup_id_y())

static inline void sync(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

static inline float exponential(float x) { return __builtin_amdgcn_exp2f(x * 1.44269504f); }

// The value in the lane whose number differs from ours by `mask`, which is below 32.
static inline float partner(float value, int mask) {
    int bits = __builtin_amdgcn_ds_bpermute((THREAD % WAVE ^ mask) * 4, __builtin_astype(value, int));
    return __builtin_astype(bits, float);
}
