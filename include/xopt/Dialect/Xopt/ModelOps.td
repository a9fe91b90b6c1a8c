// The building blocks of language models.

def Xopt_RmsNormOp : Xopt_TiedOp<"rms_norm", "&getDestMutable()",
    [Pure, AllTypesMatch<["dest", "result"]>]> {
  let summary = "Root-mean-square normalisation of the last dimension";
  let description = [{
    Computes `x * rsqrt(mean(x * x) + epsilon)` in f32, rounds it to the
    result's element type, and multiplies by the weight in that type.

    ```mlir
    %y = xopt.rms_norm %x weight(%w : tensor<8xbf16>) epsilon 1.0e-5 into %out
        : tensor<4x8xbf16> into tensor<4x8xbf16>
    ```
  }];
  let arguments = (ins Xopt_FloatTensor:$input, Xopt_FloatTensor:$dest,
                       Optional<Xopt_FloatTensor>:$weight, F32Attr:$epsilon);
  let results = (outs Xopt_FloatTensor:$result);
  let assemblyFormat = [{
    $input (`weight` `(` $weight^ `:` type($weight) `)`)? `epsilon` $epsilon
    `into` $dest attr-dict `:` type($input) `into` type($dest)
  }];
}

def Xopt_FusedAddRmsNormOp : Xopt_TiedOp<"fused_add_rms_norm",
    "&getOperation()->getOpOperand(result)",
    [Pure, AllTypesMatch<["input", "residual", "normed", "sum"]>]> {
  let summary = "Adds a residual, then normalises";
  let description = [{
    `sum = input + residual` updates `residual`, and its `xopt.rms_norm`
    updates `input`.

    ```mlir
    %normed, %sum = xopt.fused_add_rms_norm %x, %residual
        weight(%w : tensor<8xbf16>) epsilon 1.0e-5 : tensor<4x8xbf16>
    ```
  }];
  let arguments = (ins Xopt_FloatTensor:$input, Xopt_FloatTensor:$residual,
                       Optional<Xopt_FloatTensor>:$weight, F32Attr:$epsilon);
  let results = (outs Xopt_FloatTensor:$normed, Xopt_FloatTensor:$sum);
  let assemblyFormat = [{
    $input `,` $residual (`weight` `(` $weight^ `:` type($weight) `)`)?
    `epsilon` $epsilon attr-dict `:` type($input)
  }];
}

def Xopt_RotaryEmbeddingOp : Xopt_TiedOp<"rotary_embedding", "&getInputMutable()",
    [Pure, AllTypesMatch<["input", "cos", "sin", "result"]>]> {
  let summary = "Rotates pairs of elements of the last dimension";
  let description = [{
    A pair `(a, b)` becomes `(a * cos - b * sin, b * cos + a * sin)`, with each
    product rounded to the element type. Its elements lie half the last
    dimension apart, or side by side if `interleaved`. `cos` and `sin` hold a
    value for every element; views broadcast them, and gathers look them up by
    position. The result updates `input`.

    ```mlir
    %q = xopt.rotary_embedding %x cos %cos sin %sin : tensor<4x2x64xbf16>
    ```
  }];
  let arguments = (ins Xopt_FloatTensor:$input, Xopt_FloatTensor:$cos,
                       Xopt_FloatTensor:$sin, UnitAttr:$interleaved);
  let results = (outs Xopt_FloatTensor:$result);
  let assemblyFormat = [{
    (`interleaved` $interleaved^)? $input `cos` $cos `sin` $sin attr-dict `:` type($input)
  }];
}

def Xopt_SiluAndMulOp : Xopt_TiedOp<"silu_and_mul", "&getDestMutable()",
    [Pure, AllTypesMatch<["gate", "up", "dest", "result"]>]> {
  let summary = "The gated activation of a SwiGLU layer";
  let description = [{
    Computes `gate / (1 + exp(-gate))` in f32, rounds it to the element type,
    and multiplies by `up`.

    ```mlir
    %y = xopt.silu_and_mul %gate, %up into %out : tensor<4x8xbf16>
    ```
  }];
  let arguments = (ins Xopt_FloatTensor:$gate, Xopt_FloatTensor:$up,
                       Xopt_FloatTensor:$dest);
  let results = (outs Xopt_FloatTensor:$result);
  let assemblyFormat = "$gate `,` $up `into` $dest attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Xopt_AttentionOp : Xopt_Op<"attention",
    [Pure, AttrSizedOperandSegments,
     AllElementTypesMatch<["query", "key", "value", "result"]>]> {
  let summary = "Scaled dot-product attention";
  let description = [{
    `softmax(cap(query * key * scale) + bias) * value`, where `cap(x)` is
    `softcap * tanh(x / softcap)`, or `x` without a `softcap`. Scores and sums
    are in f32. With `rounds`, a score plus its bias is rounded to the bias's type.

    | Operand | Shape | Meaning |
    | --- | --- | --- |
    | `query` | `[batch, heads, queries, head size]` | a head size is fixed, and at most 256 |
    | `key`, `value` | `[batch, kv heads, keys, head size]` | the value's head size is the result's |
    | `bias` | `[batch, heads, queries, keys]` | minus infinity hides a key |
    | `begin`, `end` | `[batch, heads, queries]` | a query sees only the keys in `[begin, end)` |
    | `biased` | `[batch, heads, queries]` | false promises that the bias is zero in that range |

    The work follows the ranges: keys outside all of them are not read. A query
    that sees no key gives zeros if `safe`, and NaN otherwise.

    ```mlir
    %o = xopt.attention safe %q, %k, %v bias(%mask : tensor<1x4x1x32xf32>)
        keys(%begin, %end : tensor<1x4x1xi64>) scale 0.25
        : tensor<1x4x1x16xf32>, tensor<1x2x32x16xf32>
    ```

    The value's type follows the key's if the two differ.
  }];
  let arguments = (ins Xopt_FloatTensor:$query, Xopt_FloatTensor:$key,
                       Xopt_FloatTensor:$value, Optional<Xopt_FloatTensor>:$bias,
                       Optional<Xopt_TensorOf<[I64]>>:$begin,
                       Optional<Xopt_TensorOf<[I64]>>:$end,
                       Optional<Xopt_TensorOf<[I1]>>:$biased,
                       F32Attr:$scale, OptionalAttr<F32Attr>:$softcap, UnitAttr:$safe,
                       UnitAttr:$rounds);
  let results = (outs Xopt_FloatTensor:$result);
  let assemblyFormat = [{
    (`safe` $safe^)? $query `,` $key `,` $value (`bias` `(` $bias^ `:` type($bias) `)`)?
    (`rounds` $rounds^)?
    (`keys` `(` $begin^ `,` $end `:` custom<SameTypes>(type($begin), type($end)) `)`)?
    (`biased` `(` $biased^ `:` type($biased) `)`)?
    `scale` $scale (`softcap` $softcap^)? attr-dict
    `:` custom<AttentionTypes>(type($query), type($key), type($value), type($result))
  }];
}

def Xopt_RaggedAttentionOp : Xopt_Op<"ragged_attention",
    [Pure, AllTypesMatch<["query", "result"]>, AllTypesMatch<["key", "value"]>,
     AllElementTypesMatch<["query", "key"]>]> {
  let summary = "The half of `xopt.unified_attention` that attends";
  let description = [{
    With a `block_table`, `key` and `value` are caches that already hold the new
    tokens. Without one, they are the new tokens.

    ```mlir
    %o = xopt.ragged_attention %q, %keys, %values pages(%table : tensor<2x3xi32>)
        starts(%starts) lengths(%lens) scale 0.25 window 128
        : tensor<5x4x16xf16>, tensor<9x16x2x16xf16>, tensor<3xi32>, tensor<2xi32>
    ```
  }];
  let arguments = (ins Xopt_FloatTensor:$query, Xopt_FloatTensor:$key,
                       Xopt_FloatTensor:$value, Optional<Xopt_TensorOf<[I32]>>:$block_table,
                       Xopt_TensorOf<[I32]>:$query_start_loc, Xopt_TensorOf<[I32]>:$seq_lens,
                       F32Attr:$scale,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$window,
                       OptionalAttr<F32Attr>:$softcap);
  let results = (outs Xopt_FloatTensor:$result);
  let assemblyFormat = [{
    $query `,` $key `,` $value (`pages` `(` $block_table^ `:` type($block_table) `)`)?
    `starts` `(` $query_start_loc `)` `lengths` `(` $seq_lens `)` `scale` $scale
    oilist(`window` $window | `softcap` $softcap) attr-dict
    `:` type($query) `,` type($key) `,` type($query_start_loc) `,` type($seq_lens)
  }];
}

def Xopt_UnifiedAttentionOp : Xopt_TiedOp<"unified_attention",
    "result == 0 ? nullptr : result == 1 ? &getKeyCacheMutable() : &getValueCacheMutable()",
    [Pure, AllTypesMatch<["query", "output"]>, AllTypesMatch<["key", "value"]>,
     AllTypesMatch<["key_cache", "value_cache", "new_key_cache", "new_value_cache"]>,
     AllElementTypesMatch<["query", "key", "key_cache"]>]> {
  let summary = "Appends to a paged cache and attends, for any mix of requests";
  let description = [{
    | Operand | Shape | Meaning |
    | --- | --- | --- |
    | `query` | `[tokens, heads, head size]` | the new tokens of all requests, in order |
    | `key`, `value` | `[tokens, kv heads, head size]` | likewise |
    | `key_cache`, `value_cache` | `[pages, page size, kv heads, head size]` | updated |
    | `slot_mapping` | `[tokens]` | `page * page size + offset`; a token with a negative slot is not stored |
    | `block_table` | `[requests, most pages]` | each request's pages |
    | `query_start_loc` | `[requests + 1]` | where each request's tokens start |
    | `seq_lens` | `[requests]` | each request's length, new tokens included |

    Attention is causal: a request's last query sees all its keys. `window`
    keeps a token's most recent keys, itself included. `scale` defaults to
    `1 / sqrt(head size)`, and `softcap` is as in `xopt.attention`. Tokens of no
    request, or of one of length 0, give zeros. If the caches' type has no
    elements, nothing is stored and each request attends within its new tokens.
    A slot, start or length out of range is a run-time error, as is a page that
    some query needs.

    ```mlir
    %o, %k1, %v1 = xopt.unified_attention %q, %k, %v caches(%k0, %v0)
        slots(%slots) pages(%table) starts(%starts) lengths(%lens) window 128
        : tensor<5x4x16xf16>, tensor<5x2x16xf16>, tensor<9x16x2x16xf16>,
          tensor<5xi64>, tensor<2x3xi32>, tensor<3xi32>, tensor<2xi32>
    ```
  }];
  let arguments = (ins Xopt_FloatTensor:$query, Xopt_FloatTensor:$key,
                       Xopt_FloatTensor:$value, Xopt_FloatTensor:$key_cache,
                       Xopt_FloatTensor:$value_cache, Xopt_TensorOf<[I64]>:$slot_mapping,
                       Xopt_TensorOf<[I32]>:$block_table,
                       Xopt_TensorOf<[I32]>:$query_start_loc, Xopt_TensorOf<[I32]>:$seq_lens,
                       OptionalAttr<F32Attr>:$scale,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$window,
                       OptionalAttr<F32Attr>:$softcap);
  let results = (outs Xopt_FloatTensor:$output, Xopt_FloatTensor:$new_key_cache,
                      Xopt_FloatTensor:$new_value_cache);
  let assemblyFormat = [{
    $query `,` $key `,` $value `caches` `(` $key_cache `,` $value_cache `)`
    `slots` `(` $slot_mapping `)` `pages` `(` $block_table `)`
    `starts` `(` $query_start_loc `)` `lengths` `(` $seq_lens `)`
    oilist(`scale` $scale | `window` $window | `softcap` $softcap) attr-dict
    `:` type($query) `,` type($key) `,` type($key_cache) `,` type($slot_mapping) `,`
    type($block_table) `,` type($query_start_loc) `,` type($seq_lens)
  }];
}
