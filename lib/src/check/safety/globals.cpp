#include "check/safety/globals.h"

#include <algorithm>
#include <span>

#include "base/text.h"
#include "model/dtype.h"
#include "model/name_matching.h"

namespace ckpt {
namespace {

/// Each of the names in each of the modules. Both are lists of words, and never patterns.
struct Known {
  std::string_view modules;
  std::string_view names;
};

constexpr Known kConstructors[] = {
    {"builtins", "bool int float complex str bytes bytearray tuple list dict set frozenset"},
    {"builtins", "range slice object"},
    {"collections", "OrderedDict defaultdict Counter deque"},
    {"_codecs", "encode"},
    {"copyreg", "_reconstructor"},

    {"numpy", "ndarray dtype bool bool_ float16 float32 float64 complex64 complex128"},
    {"numpy", "int8 int16 int32 int64 uint8 uint16 uint32 uint64"},
    {"numpy.core.multiarray numpy._core.multiarray", "_reconstruct scalar"},
    {"numpy.core.numeric numpy._core.numeric", "_frombuffer"},

    {"torch", "Tensor Size device UntypedStorage per_tensor_affine per_tensor_symmetric"},
    {"torch", "per_channel_affine per_channel_symmetric per_channel_affine_float_qparams"},
    {"torch", "int1 int2 int3 int4 int5 int6 int7 uint1 uint2 uint3 uint4 uint5 uint6 uint7"},
    {"torch", "bits8 bits16 bits1x8 bits2x4 bits4x2"},
    {"torch torch.cuda", "DoubleStorage FloatStorage HalfStorage BFloat16Storage BoolStorage"},
    {"torch torch.cuda", "LongStorage IntStorage ShortStorage CharStorage ByteStorage"},
    {"torch torch.cuda", "ComplexDoubleStorage ComplexFloatStorage"},
    {"torch", "QInt8Storage QUInt8Storage QInt32Storage QUInt4x2Storage QUInt2x4Storage"},
    {"torch torch.cuda torch.sparse torch.cuda.sparse",
     "DoubleTensor FloatTensor HalfTensor BFloat16Tensor BoolTensor LongTensor IntTensor "
     "ShortTensor CharTensor ByteTensor"},
    {"torch.storage", "TypedStorage UntypedStorage _TypedStorage _UntypedStorage"},
    {"torch.nn.parameter", "Parameter"},
    {"torch.serialization", "_get_layout"},
    {"torch._tensor torch.tensor", "_rebuild_from_type _rebuild_from_type_v2"},
    {"torch._utils",
     "_rebuild_tensor _rebuild_tensor_v2 _rebuild_tensor_v3 _rebuild_parameter "
     "_rebuild_parameter_with_state _rebuild_qtensor _rebuild_sparse_tensor "
     "_rebuild_sparse_csr_tensor _rebuild_nested_tensor _rebuild_meta_tensor_no_storage "
     "_rebuild_wrapper_subclass _rebuild_device_tensor_from_cpu_tensor "
     "_rebuild_device_tensor_from_numpy _rebuild_xla_tensor"},

    {"torch.distributed.tensor torch.distributed._tensor.api", "DTensor"},
    {"torch.distributed.device_mesh", "DeviceMesh"},
    {"torch.distributed._mesh_layout", "_MeshLayout _FlatLayout"},
    {"torch.distributed.tensor._dtensor_spec torch.distributed._tensor.placement_types",
     "DTensorSpec TensorMeta ShardOrderEntry"},
    {"torch.distributed.tensor.placement_types torch.distributed._tensor.placement_types",
     "Shard _StridedShard Replicate Partial"},

    {"paddle.framework.io_utils", "_reconstruct_dense_tensor_data"},

    {"oneflow oneflow._oneflow_internal", "Tensor Size"},
    {"oneflow.nn oneflow._oneflow_internal.nn", "Parameter"},
    {"oneflow._oneflow_internal", "dtype placement layout"},
    {"oneflow._oneflow_internal.sbp", "sbp"},
};

constexpr Known kMetadataClasses[] = {
    {"torch.distributed.checkpoint.metadata",
     "Metadata MetadataIndex StorageMeta TensorStorageMetadata ChunkStorageMetadata "
     "BytesStorageMetadata TensorProperties _MEM_FORMAT_ENCODING"},
    {"torch.distributed.checkpoint.filesystem", "_StorageInfo"},
    {"torch.distributed._shard.sharded_tensor.metadata", "TensorProperties MEM_FORMAT_ENCODING"},
    {"pathlib pathlib._local", "PosixPath"},
    {"paddle.distributed.checkpoint.metadata paddle.distributed.flex_checkpoint.dcp.metadata",
     "Metadata LocalTensorMetadata LocalTensorIndex"},
};

constexpr Known kScriptHelpers[] = {
    {"torch.jit._pickle",
     "build_intlist build_doublelist build_boollist build_tensorlist restore_type_tag"},
};

bool is_in(std::span<const Known> table, const Global& global) {
  return std::ranges::any_of(table, [&](const Known& row) {
    return is_among(global.module, row.modules) && is_among(global.name, row.names);
  });
}

bool is_torch_dtype(const Global& global) {
  return global.module == "torch" && std::ranges::any_of(all_dtypes(), [&](DType dtype) {
           return to_string(dtype) == global.name;
         });
}

}  // namespace

bool is_constructor(const Global& global, PickleRole role) {
  return is_in(kConstructors, global) || is_torch_dtype(global) ||
         (role == PickleRole::distributed_metadata && is_in(kMetadataClasses, global)) ||
         (role == PickleRole::torchscript && is_in(kScriptHelpers, global));
}

}  // namespace ckpt
