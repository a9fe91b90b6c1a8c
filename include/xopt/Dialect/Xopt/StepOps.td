// The ops that each become one step of the launch plan.

// `ties[i]` is the operand that result `i` updates, or -1.
class Xopt_StepOp<string mnemonic, list<Trait> traits = []>
    : Xopt_TiedOp<mnemonic, "lookUpTie(*this, getTiesAttr(), result)", traits>;

def Xopt_CallOp : Xopt_StepOp<"call"> {
  let summary = "An op that the host runs";
  let description = [{
    `id` tells the host what to run; the name and `reason` are for people.
    Calls are never dropped, merged or reordered. `ties` gives for each result
    the operand that it updates, or -1; no other result shares memory with an
    operand. Tensors are row-major, unless `operand_strides` or `result_strides`
    has a non-empty entry for them. A tied result with `windows` differs from its
    operand only within them. A `capturable` call, which has only tensors, may be
    recorded in a CUDA graph.

    ```mlir
    %out, %cache1 = xopt.call "mylib.append" id 0 (%x, %cache0) ties [-1, 1]
        : (tensor<8xf32>, tensor<64xf32>) -> (tensor<8xf32>, tensor<64xf32>)
    ```
  }];
  let arguments = (ins StrAttr:$callee, I64Attr:$id,
                       Variadic<AnyTypeOf<[Xopt_Tensor, Xopt_ObjectType]>>:$inputs,
                       OptionalAttr<DenseI64ArrayAttr>:$ties,
                       OptionalAttr<TypedArrayAttrBase<Xopt_ExprsAttr, "strides">>:$operand_strides,
                       OptionalAttr<TypedArrayAttrBase<Xopt_ExprsAttr, "strides">>:$result_strides,
                       OptionalAttr<TypedArrayAttrBase<Xopt_WindowAttr, "windows">>:$windows,
                       DefaultValuedStrAttr<StrAttr, "">:$reason, UnitAttr:$capturable);
  let results = (outs Variadic<AnyTypeOf<[Xopt_Tensor, Xopt_ObjectType]>>:$outputs);
  let assemblyFormat = [{
    (`capturable` $capturable^)? $callee `id` $id ` ` `(` $inputs `)` (`ties` $ties^)? (`because` $reason^)? attr-dict
    `:` functional-type($inputs, $outputs)
  }];
}

def Xopt_FusionOp : Xopt_StepOp<"fusion", [Pure, IsolatedFromAbove, SingleBlock]> {
  let summary = "Ops that run as one kernel";
  let description = [{
    Only the operands and results are in memory. `ties` is as in `xopt.call`.

    ```mlir
    %y = xopt.fusion(%x) : (tensor<8xf32>) -> tensor<8xf32> {
    ^bb0(%a: tensor<8xf32>):
      %b = math.exp %a : tensor<8xf32>
      xopt.yield %b : tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Xopt_Tensor>:$inputs, OptionalAttr<DenseI64ArrayAttr>:$ties);
  let results = (outs Variadic<Xopt_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `(` $inputs `)` (`ties` $ties^)? attr-dict `:` functional-type($inputs, $outputs) $region
  }];
}

def Xopt_YieldOp : Xopt_Op<"yield", [Pure, Terminator, HasParent<"FusionOp">]> {
  let summary = "Gives the results of a fusion";
  let arguments = (ins Variadic<Xopt_Tensor>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
  let hasVerifier = 0;
}
