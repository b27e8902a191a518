/* The sizes that cuBLAS and cuDNN refuse. Matrices are column-major, and a transposed one is stored the other way. */

static int below(int leading, int rows) { return leading < (rows > 1 ? rows : 1); }

static int gemm(int trans_a, int trans_b, int m, int n, int k, int lda, int ldb, int ldc) {
    int refused = m < 0 || n < 0 || k < 0 || below(lda, trans_a ? k : m) || below(ldb, trans_b ? n : k) || below(ldc, m);
    return refused ? CUBLAS_INVALID_VALUE : 0;
}

#define SIZES void *handle, int ta, int tb, int m, int n, int k, void *alpha
#define PLAIN SIZES, void *a, int lda, void *b, int ldb, void *beta, void *c, int ldc
#define STRIDED SIZES, void *a, int lda, long sa, void *b, int ldb, long sb, void *beta, void *c, int ldc
#define TYPED SIZES, void *a, int at, int lda, void *b, int bt, int ldb, void *beta, void *c, int ct, int ldc
#define BOTH SIZES, void *a, int at, int lda, long sa, void *b, int bt, int ldb, long sb, void *beta, void *c, int ct, int ldc
#define CHECKED { return gemm(ta, tb, m, n, k, lda, ldb, ldc); }

int cublasSgemm_v2(PLAIN) CHECKED
int cublasDgemm_v2(PLAIN) CHECKED
int cublasSgemmBatched(PLAIN) CHECKED
int cublasDgemmBatched(PLAIN) CHECKED
int cublasSgemmStridedBatched(STRIDED) CHECKED
int cublasDgemmStridedBatched(STRIDED) CHECKED
int cublasGemmEx(TYPED) CHECKED
int cublasGemmBatchedEx(TYPED) CHECKED
int cublasGemmStridedBatchedEx(BOTH) CHECKED

int cublasGetMathMode(void *handle, int *mode) { *mode = 0; return 0; }

static int positive(const int *sizes, int count) {
    for (int i = 0; i < count; i++)
        if (sizes[i] <= 0) return CUDNN_BAD_PARAM;
    return 0;
}

int cudnnSetTensorNdDescriptor(void *tensor, int type, int rank, const int *sizes, const int *strides) {
    return rank > 8 ? stop(__func__) : rank < 2 ? CUDNN_BAD_PARAM : positive(sizes, rank);
}

int cudnnSetTensor4dDescriptor(void *tensor, int format, int type, int n, int c, int h, int w) {
    return positive((int[]){n, c, h, w}, 4);
}

int cudnnSetFilterNdDescriptor(void *filter, int type, int format, int rank, const int *sizes) {
    return positive(sizes, rank);
}

/* A recurrent kernel asks these while it loads, which cannot be stopped. It then has no weights to copy. */
int cudnnDropoutGetStatesSize(void *handle, size_t *size) { *size = 256; return 0; }
int cudnnGetRNNWeightSpaceSize(void *handle, void *rnn, size_t *size) { *size = 256; return stop(__func__); }

int cudnnGetTensorNdDescriptor(void *tensor, int asked, int *type, int *rank, int *sizes, int *strides) {
    *type = 0, *rank = asked;
    for (int i = 0; i < asked; i++) sizes[i] = strides[i] = 0;
    return stop(__func__);
}
