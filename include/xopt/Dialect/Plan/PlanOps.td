#ifndef XOPT_PLAN_OPS_TD
#define XOPT_PLAN_OPS_TD

include "xopt/Dialect/Xopt/XoptBase.td"
include "mlir/IR/SymbolInterfaces.td"

def Plan_Dialect : Dialect {
  let name = "plan";
  let cppNamespace = "::mlir::xopt::plan";
  let summary = "What the runtime does for one call";
  let description = [{
    Each entry of a plan is a `func.func` on buffers whose ops run in order.
    Upstream's
    `memref` has no symbolic sizes, so it could not tell the runtime what to
    check or to allocate.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let dependentDialects = ["::mlir::xopt::XoptDialect"];
}

def Plan_BufferType : TypeDef<Plan_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "elements in device memory";
  let description = [{
    Strides count elements: `!plan.buffer<f32[s0, 8] strides [8, 1]>`.
  }];
  let parameters = (ins "::mlir::Type":$elementType,
                        ArrayRefParameter<"::mlir::AffineExpr">:$sizes,
                        ArrayRefParameter<"::mlir::AffineExpr">:$strides);
  let assemblyFormat = [{
    `<` $elementType `` `[` custom<Sizes>($sizes) `]` `strides` ` ` `[` custom<Sizes>($strides) `]` `>`
  }];
  let genVerifyDecl = 1;
}

def Plan_TensorMapAttr : AttrDef<Plan_Dialect, "TensorMap"> {
  let mnemonic = "tensor_map";
  let summary = "How TMA reads one of a kernel's buffers";
  let description = [{
    Elements have 16 bits. Dimensions are listed innermost first, and the offset
    and strides count bytes. One copy moves a `box`, with the 128-byte swizzle.
  }];
  let parameters = (ins "unsigned":$buffer, "::mlir::AffineExpr":$offset,
                        ArrayRefParameter<"::mlir::AffineExpr">:$sizes,
                        ArrayRefParameter<"::mlir::AffineExpr">:$strides,
                        ArrayRefParameter<"::mlir::AffineExpr">:$box);
  let assemblyFormat = [{
    `<` $buffer `offset` custom<Expr>($offset) `sizes` ` ` `[` custom<Sizes>($sizes) `]`
    `strides` ` ` `[` custom<Sizes>($strides) `]` `box` ` ` `[` custom<Sizes>($box) `]` `>`
  }];
  let genVerifyDecl = 1;
}

def Plan_Value : AnyTypeOf<[Plan_BufferType, Xopt_ObjectType]>;

class Plan_Op<string mnemonic, list<Trait> traits = []>
    : Op<Plan_Dialect, mnemonic, traits>;

def Plan_AllocOp : Plan_Op<"alloc"> {
  let summary = "Asks the host for a buffer";
  let description = [{
    An `internal` buffer is kept from the host's plain calls and from the caller,
    so the runtime may give it the same memory in every call.
  }];
  let arguments = (ins UnitAttr:$internal);
  let results = (outs Plan_BufferType:$result);
  let assemblyFormat = "(`internal` $internal^)? attr-dict `:` qualified(type($result))";
}

def Plan_FreeOp : Plan_Op<"free"> {
  let summary = "Gives a buffer or an object back to the host";
  let arguments = (ins Plan_Value:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def Plan_ClearOp : Plan_Op<"clear"> {
  let summary = "Sets every byte of a buffer to zero";
  let arguments = (ins Plan_BufferType:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer))";
}

def Plan_ViewOp : Plan_Op<"view"> {
  let summary = "The part of a buffer that starts `offset` bytes in";
  let arguments = (ins Plan_BufferType:$source, Xopt_ExprAttr:$offset);
  let results = (outs Plan_BufferType:$result);
  let assemblyFormat = [{
    $source `offset` $offset attr-dict `:` qualified(type($source)) `to` qualified(type($result))
  }];
}

def Plan_LaunchOp : Plan_Op<"launch",
    [AttrSizedOperandSegments, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel";
  let description = [{
    The kernel reads `inputs` and writes `outputs`. It carries its own launch
    geometry. `copy` is set if the kernel is a copy that the report shows.
  }];
  let arguments = (ins SymbolRefAttr:$kernel, Variadic<Plan_BufferType>:$inputs,
                       Variadic<Plan_BufferType>:$outputs, OptionalAttr<StrAttr>:$copy);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` `into` ` ` `(` $outputs `)` (`copy` $copy^)? attr-dict
    `:` functional-type($inputs, $outputs)
  }];
}

def Plan_MatmulOp : Plan_Op<"matmul"> {
  let summary = "An `xopt.matmul` in cuBLAS or, on CPU tensors, in the host";
  let arguments = (ins Plan_BufferType:$lhs, Plan_BufferType:$rhs, Plan_BufferType:$out);
  let assemblyFormat = [{
    $lhs `,` $rhs `into` $out attr-dict
    `:` qualified(type($lhs)) `,` qualified(type($rhs)) `into` qualified(type($out))
  }];
}

def Plan_CallOp : Plan_Op<"call"> {
  let summary = "An `xopt.call`, without the results that update operands";
  let description = [{
    A `capturable` call has no results. Its last inputs are the buffers that take them.
  }];
  let arguments = (ins StrAttr:$callee, I64Attr:$id, Variadic<Plan_Value>:$inputs,
                       DefaultValuedStrAttr<StrAttr, "">:$reason, UnitAttr:$capturable);
  let results = (outs Variadic<Plan_Value>:$outputs);
  let assemblyFormat = [{
    (`capturable` $capturable^)? $callee `id` $id ` ` `(` $inputs `)` (`because` $reason^)? attr-dict
    `:` functional-type($inputs, $outputs)
  }];
}

#endif // XOPT_PLAN_OPS_TD
