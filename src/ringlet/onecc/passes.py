"""The rewrites that do the work of each of one-optimize's passes."""

# By the rewrites that they stand for: the passes of ONE's preset O1, and then the others.
_KEYS = {
    "fold_constants": (
        "fold_cast fold_dwconv fold_fully_connected fold_gather fold_sparse_to_dense",
        "fold_mul fold_reshape fold_shape fold_squeeze",
    ),
    "unpack_weights": ("fold_dequantize", ""),
    "densify_weights": ("fold_densify", ""),
    "fuse_scale fuse_bias": (
        "fuse_batchnorm_with_conv fuse_batchnorm_with_dwconv fuse_batchnorm_with_tconv",
        "",
    ),
    "fuse_scale": (
        "",
        "fuse_mul_with_conv fuse_mul_with_fullyconnected fuse_mul_to_fullyconnected_weights",
    ),
    "merge_scales": ("", "fuse_mul_with_div fuse_mul_with_rmsnorm"),
    "fuse_parallel_layers": ("fuse_horizontal_fc_layers", ""),
    "fuse_cropping": ("fuse_slice_with_tconv", ""),
    "fuse_rms_norm": ("", "fuse_rmsnorm"),
    "fuse_bias": (
        "fuse_add_with_fully_connected fuse_add_with_tconv",
        "fuse_add_with_conv fuse_add_to_fullyconnected_bias",
    ),
    "fuse_activation": ("fuse_activation_function", ""),
    "fuse_instance_norm fuse_scale fuse_bias": ("fuse_instnorm", ""),
    "fuse_prelu": ("fuse_prelu", ""),
    "fuse_gelu": ("fuse_gelu", ""),
    "fuse_means": ("fuse_mean_with_mean", ""),
    "reduce_before_transposes": ("fuse_transpose_with_mean", ""),
    "fuse_clamps": ("transform_min_max_to_relu6 transform_min_relu_to_relu6", ""),
    "merge_reshapes": ("remove_redundant_reshape", ""),
    "merge_transposes": ("remove_redundant_transpose", ""),
    "merge_transposes merge_reshapes": ("", "remove_unnecessary_transpose"),
    "remove_identities": (
        "remove_unnecessary_add remove_unnecessary_reshape remove_unnecessary_slice "
        "remove_unnecessary_strided_slice remove_unnecessary_split",
        "remove_unnecessary_cast remove_unnecessary_div remove_unnecessary_mul",
    ),
    "share_subexpressions": ("common_subexpression_elimination", ""),
    "use_reshape": (
        "substitute_pack_to_reshape substitute_squeeze_to_reshape "
        "substitute_strided_slice_to_reshape substitute_transpose_to_reshape",
        "substitute_expand_dims_to_reshape",
    ),
    "use_pad": ("substitute_padv2_to_pad", ""),
    "use_split": ("substitute_splitv_to_split", ""),
    "use_add": ("", "replace_sub_with_add"),
    "use_rsqrt remove_identities": ("", "fuse_rsqrt transform_sqrt_div_to_rsqrt_mul"),
    "use_depthwise_convolution fuse_bias": ("", "replace_cw_mul_add_with_depthwise_conv"),
    "expand_constants": ("", "expand_broadcast_const"),
    "split_hard_swish": ("", "decompose_hardswish"),
    "split_softmax": ("", "decompose_softmax"),
    "use_batch_matmul": ("replace_non_const_fc_with_batch_matmul", ""),
    "forward_reshapes": ("forward_reshape_to_unaryop", ""),
    "forward_transposes": ("forward_transpose_op", ""),
    "forward_transposes merge_transposes merge_reshapes fold_constants": (
        "",
        "convert_nchw_to_nhwc",
    ),
    "remove_exact_conversions merge_conversions": ("", "remove_redundant_quantize"),
    "remove_fake_quant": ("", "remove_fakequant"),
    "remove_round_trips": ("", "remove_quantdequant"),
    # These are for TensorFlow's custom operators. A model that has one fails verification.
    # And every file that Ringlet writes holds equal constants once.
    "": (
        "fold_add_v2 resolve_customop_add resolve_customop_batchmatmul resolve_customop_matmul "
        "resolve_customop_max_pool_with_argmax resolve_customop_splitv",
        "remove_duplicate_const",
    ),
}

PASSES = {key: names.split() for names, keys in _KEYS.items() for key in " ".join(keys).split()}
O1 = frozenset(key for usual, _ in _KEYS.values() for key in usual.split())
