// The ops that make, move, reduce and multiply elements.

def Xopt_EmptyOp : Xopt_Op<"empty", [Pure]> {
  let summary = "A tensor with unspecified contents";
  let results = (outs Xopt_Tensor:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Xopt_SplatOp : Xopt_Op<"splat", [Pure]> {
  let summary = "A tensor filled with one constant";
  let description = [{
    ```mlir
    %ones = xopt.splat 1.0 : f32 to tensor<?x8xf32, #xopt.sizes<s0>>
    ```
  }];
  let arguments = (ins TypedAttrInterface:$value);
  let results = (outs Xopt_Tensor:$result);
  let assemblyFormat = "$value `to` type($result) attr-dict";
}

def Xopt_IotaOp : Xopt_Op<"iota", [Pure]> {
  let summary = "A tensor computed from each element's coordinates";
  let description = [{
    The element at `(d0, d1, ...)` is the value of the expression. Here alone,
    and outside any division, a symbol may be negative.

    ```mlir
    %range = xopt.iota <d0 * 2 + s0> : tensor<8xi64>
    ```
  }];
  let arguments = (ins Xopt_ExprAttr:$expr);
  let results = (outs Xopt_TensorOf<[I64]>:$result);
  let assemblyFormat = "$expr attr-dict `:` type($result)";
}

def Xopt_ViewOp : Xopt_Op<"view",
    [Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Any reshape, transpose, slice or broadcast";
  let description = [{
    The element at `(d0, d1, ...)` is the source's element at `position`.

    ```mlir
    %t = xopt.view %x at <d0 + d1 * 8> : tensor<4x8xf32> to tensor<8x4xf32>
    ```
  }];
  let arguments = (ins Xopt_Tensor:$source, Xopt_ExprAttr:$position);
  let results = (outs Xopt_Tensor:$result);
  let assemblyFormat = [{
    $source `at` $position attr-dict `:` type($source) `to` type($result)
  }];
  let hasCanonicalizeMethod = 1;
}

def Xopt_ReinterpretOp : Xopt_Op<"reinterpret", [Pure]> {
  let summary = "The same bytes, as elements of another type";
  let description = [{
    Only the last dimension changes. The result shares its source's memory, so an
    update of it is an update of the source.

    ```mlir
    %keys = xopt.reinterpret %bytes : tensor<4x16xui8> to tensor<4x8xbf16>
    ```
  }];
  let arguments = (ins Xopt_Tensor:$source);
  let results = (outs Xopt_Tensor:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `to` type($result)";
}

def Xopt_GatherOp : Xopt_Op<"gather",
    [Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "A view whose positions depend on index tensors";
  let description = [{
    Each index tensor has the result's shape. In `position`, the dims after the
    result's own stand for the indices' values. An index outside `[0, bound)`
    is a run-time error.

    ```mlir
    %rows = xopt.gather %table[%ids] below <100> at <d2 * 8 + d1>
        : tensor<100x8xf32>[tensor<3x8xi64>] to tensor<3x8xf32>
    ```
  }];
  let arguments = (ins Xopt_Tensor:$source, Variadic<Xopt_IndexTensor>:$indices,
                       Xopt_ExprsAttr:$bounds, Xopt_ExprAttr:$position);
  let results = (outs Xopt_Tensor:$result);
  let assemblyFormat = [{
    $source `[` $indices `]` `below` $bounds `at` $position attr-dict
    `:` type($source) `[` type($indices) `]` `to` type($result)
  }];
}

def Xopt_ScatterOp : Xopt_TiedOp<"scatter", "&getDestMutable()",
    [Pure, AllTypesMatch<["dest", "result"]>,
     AllElementTypesMatch<["updates", "dest"]>]> {
  let summary = "Replaces some elements of a tensor";
  let description = [{
    The inverse of `xopt.gather`: the update at `(d0, d1, ...)` goes to
    `position` in `dest`. With no indices it writes a slice. Of two updates to
    one position, either may win. With `skip_negative`, an update with a
    negative index is dropped instead of being an error.

    ```mlir
    %new = xopt.scatter %rows into %cache[%slots] below <100> at <d2 * 8 + d1>
        : tensor<3x8xf32> into tensor<100x8xf32>[tensor<3x8xi64>]
    ```
  }];
  let arguments = (ins Xopt_Tensor:$updates, Xopt_Tensor:$dest,
                       Variadic<Xopt_IndexTensor>:$indices,
                       DefaultValuedAttr<Xopt_ExprsAttr, "::llvm::ArrayRef<::mlir::AffineExpr>()">:$bounds,
                       Xopt_ExprAttr:$position, UnitAttr:$skip_negative);
  let results = (outs Xopt_Tensor:$result);
  let assemblyFormat = [{
    $updates `into` $dest (`[` $indices^ `]` `below` $bounds)? `at` $position
    (`skip_negative` $skip_negative^)? attr-dict
    `:` type($updates) `into` type($dest) (`[` type($indices)^ `]`)?
  }];
}

def Xopt_CopyOp : Xopt_Op<"copy", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "The same value in memory of its own";
  let description = [{
    The result has the given strides, or is row-major. A copy that eager
    PyTorch would not make has a `reason`, which the report shows.

    ```mlir
    %y = xopt.copy %x strides <1, 4> : tensor<4x8xf32>
    ```
  }];
  let arguments = (ins Xopt_Tensor:$source, OptionalAttr<Xopt_ExprsAttr>:$strides,
                       OptionalAttr<StrAttr>:$reason);
  let results = (outs Xopt_Tensor:$result);
  let assemblyFormat = [{
    $source (`strides` $strides^)? (`because` $reason^)? attr-dict `:` type($result)
  }];
}

def Xopt_SpecialOp : Xopt_Op<"special", [Pure]> {
  let summary = "An elementwise function that `math` lacks";
  let description = [{
    `hypot` takes two operands, and the others one.

    ```mlir
    %r = xopt.special hypot %x, %y : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
    ```
  }];
  let arguments = (ins Xopt_SpecialFunction:$function,
                       Variadic<Xopt_TensorOf<[F64, Xopt_Float]>>:$inputs);
  let results = (outs Xopt_TensorOf<[F64, Xopt_Float]>:$result);
  let assemblyFormat = [{
    $function $inputs attr-dict `:` functional-type($inputs, $result)
  }];
}

def Xopt_RandomBitsOp : Xopt_Op<"random_bits", [Pure]> {
  let summary = "Random words that depend only on a seed and their position";
  let description = [{
    The element at position `p` is word `p mod 4` of Philox4x32-10, with the seed
    as its key and `p floordiv 4` as its counter.

    ```mlir
    %bits = xopt.random_bits %seed : tensor<i64> to tensor<4x8xi32>
    ```
  }];
  let arguments = (ins Xopt_TensorOf<[I64]>:$seed);
  let results = (outs Xopt_TensorOf<[I32]>:$result);
  let assemblyFormat = "$seed attr-dict `:` type($seed) `to` type($result)";
}

def Xopt_Reducible : Xopt_TensorOf<[F32, F64, I32, I64]>;

def Xopt_ReduceOp : Xopt_Op<"reduce",
    [Pure, AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Reduces the last dimension";
  let description = [{
    Elements are combined in a fixed order. `max` and `min` propagate NaN.

    ```mlir
    %sums = xopt.reduce sum %x : tensor<4x8xf32> to tensor<4xf32>
    ```
  }];
  let arguments = (ins Xopt_ReduceKind:$kind, Xopt_Reducible:$input);
  let results = (outs Xopt_Tensor:$result);
  let assemblyFormat = "$kind $input attr-dict `:` type($input) `to` type($result)";
}

def Xopt_ScanOp : Xopt_Op<"scan", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Running totals along the last dimension";
  let description = [{
    Each element is combined with all before it in its row, in a fixed order.

    ```mlir
    %totals = xopt.scan sum %x : tensor<4x8xf32>
    ```
  }];
  let arguments = (ins Xopt_ReduceKind:$kind, Xopt_Reducible:$input);
  let results = (outs Xopt_Reducible:$result);
  let assemblyFormat = "$kind $input attr-dict `:` type($result)";
  let hasCanonicalizeMethod = 1;
}

def Xopt_MatmulOp : Xopt_Op<"matmul", [Pure, AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "A matrix product, or a batch of them";
  let description = [{
    Multiplies `[m, k]` by `[k, n]`, or `[b, m, k]` by `[b, k, n]`. Sums are
    taken in f32. The result has the operands' element type, or f32.

    ```mlir
    %c = xopt.matmul %a, %b : tensor<1x8xbf16>, tensor<8x4xbf16> to tensor<1x4xbf16>
    ```
  }];
  let arguments = (ins Xopt_FloatTensor:$lhs, Xopt_FloatTensor:$rhs);
  let results = (outs Xopt_FloatTensor:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs attr-dict `:` type($lhs) `,` type($rhs) `to` type($result)
  }];
  let hasCanonicalizeMethod = 1;
}
