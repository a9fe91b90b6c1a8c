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

// -----

!base = tensor<?x24xf32, #xopt.sizes<s0>>
!part = tensor<?x8xf32, #xopt.sizes<s0>>

// CHECK-LABEL: @a_call_has_already_written_back
// CHECK-NEXT: %[[NEW:.*]] = xopt.call
// CHECK-NEXT: return %[[NEW]]
func.func @a_call_has_already_written_back(%qkv: !base) -> !base {
  %new = xopt.call "rotary" id 0 (%qkv) ties [0] {windows = [
    #xopt.window<0 [s0, 8] at d0 * 24 + d1>, #xopt.window<0 [s0, 2, 4] at d0 * 24 + d1 * 4 + d2 + 8>
  ]} : (!base) -> !base
  %q = xopt.view %new at <d0 * 24 + d1> : !base to !part
  %k = xopt.view %new at <d0 * 24 + d1 + 8> : !base to !part
  %a = xopt.scatter %q into %qkv at <d0 * 24 + d1> : !part into !base
  %b = xopt.scatter %k into %a at <d0 * 24 + d1 + 8> : !part into !base
  return %b : !base
}

// -----

// CHECK-LABEL: @only_part_is_written_back
// CHECK: xopt.scatter
func.func @only_part_is_written_back(%x: tensor<8xf32>) -> tensor<8xf32> {
  %new = xopt.call "op" id 0 (%x) ties [0] {windows = [#xopt.window<0 [5] at d0>]}
      : (tensor<8xf32>) -> tensor<8xf32>
  %part = xopt.view %new at <d0> : tensor<8xf32> to tensor<4xf32>
  %y = xopt.scatter %part into %x at <d0> : tensor<4xf32> into tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

!base = tensor<?x24xf32, #xopt.sizes<s0>>
!part = tensor<?x8xf32, #xopt.sizes<s0>>

// CHECK-LABEL: @readers_go_to_the_source
// CHECK-NEXT: %[[V:.*]] = xopt.view %arg0 at <d0 * 24 + d1 + 16>
// CHECK-NEXT: return %arg1, %[[V]]
func.func @readers_go_to_the_source(%qkv: !base, %rotated: !part) -> (!part, !part) {
  %new = xopt.scatter %rotated into %qkv at <d0 * 24 + d1 + 8> : !part into !base
  %k = xopt.view %new at <d0 * 24 + d1 + 8> : !base to !part
  %v = xopt.view %new at <d0 * 24 + d1 + 16> : !base to !part
  return %k, %v : !part, !part
}

// -----

// CHECK-LABEL: @a_view_of_another_type
// CHECK-NEXT: %[[ALL:.*]] = xopt.reinterpret %arg0 : tensor<4x16xui8> to tensor<4x4xf32>
// CHECK-NEXT: xopt.view %[[ALL]] at <d0 + 8>
func.func @a_view_of_another_type(%bytes: tensor<4x16xui8>) -> tensor<4xf32> {
  %row = xopt.view %bytes at <d0 + 32> : tensor<4x16xui8> to tensor<16xui8>
  %floats = xopt.reinterpret %row : tensor<16xui8> to tensor<4xf32>
  return %floats : tensor<4xf32>
}
