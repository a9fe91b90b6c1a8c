// RUN: xopt %s --split-input-file --xopt-simplify | FileCheck %s

// CHECK-LABEL: @views_compose
// CHECK-NEXT: xopt.view %arg0 at <d0 * 8 + 1>
// CHECK-NEXT: return
func.func @views_compose(%x: tensor<4x8xf32>) -> tensor<4xf32> {
  %t = xopt.view %x at <d0 + d1 * 8> : tensor<4x8xf32> to tensor<8x4xf32>
  %r = xopt.view %t at <d0 + 4> : tensor<8x4xf32> to tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

!x = tensor<?x?xf32, #xopt.sizes<s0, s1>>
!t = tensor<?x?xf32, #xopt.sizes<s1, s0>>
!flat = tensor<?xf32, #xopt.sizes<s0 * s1>>

// CHECK-LABEL: @symbolic_views_cancel
// CHECK-NEXT: return %arg0
func.func @symbolic_views_cancel(%x: !x) -> !x {
  %t = xopt.view %x at <d0 + d1 * s1> : !x to !t
  %flat = xopt.view %t at <d0> : !t to !flat
  %back = xopt.view %flat at <d0 + d1 * s0> : !flat to !x
  return %back : !x
}

// -----

// CHECK-LABEL: @nested_scatters_are_one
// CHECK-NEXT: xopt.scatter %arg1 into %arg0 at <d0 + 18>
// CHECK-NEXT: return
func.func @nested_scatters_are_one(%x: tensor<4x8xf32>, %new: tensor<3xf32>) -> tensor<4x8xf32> {
  %row = xopt.view %x at <d0 + 16> : tensor<4x8xf32> to tensor<8xf32>
  %inner = xopt.scatter %new into %row at <d0 + 2> : tensor<3xf32> into tensor<8xf32>
  %outer = xopt.scatter %inner into %x at <d0 + 16> : tensor<8xf32> into tensor<4x8xf32>
  return %outer : tensor<4x8xf32>
}

// -----

// CHECK-LABEL: @roundings_and_calls_stay
// CHECK-NEXT: arith.truncf
// CHECK-NEXT: arith.extf
// CHECK-COUNT-2: xopt.call
func.func @roundings_and_calls_stay(%x: tensor<8xf32>) -> tensor<8xf32> {
  %unused = math.exp %x : tensor<8xf32>
  %narrow = arith.truncf %x : tensor<8xf32> to tensor<8xbf16>
  %wide = arith.extf %narrow : tensor<8xbf16> to tensor<8xf32>
  xopt.call "log" id 0 (%x) : (tensor<8xf32>) -> ()
  xopt.call "log" id 0 (%x) : (tensor<8xf32>) -> ()
  return %wide : tensor<8xf32>
}
