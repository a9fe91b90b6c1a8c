!query = tensor<?x4x16xf32, #xopt.sizes<s0>>
!key = tensor<?x2x16xf32, #xopt.sizes<s0>>
!cache = tensor<?x4x2x16xf32, #xopt.sizes<s1>>
!slots = tensor<?xi64, #xopt.sizes<s0>>
!table = tensor<?x?xi32, #xopt.sizes<s2, s3>>
!starts = tensor<?xi32, #xopt.sizes<s2 + 1>>
!lengths = tensor<?xi32, #xopt.sizes<s2>>

func.func @main(%q: !query, %k: !key, %v: !key, %keys: !cache, %values: !cache,
                %slots: !slots, %table: !table, %starts: !starts, %lengths: !lengths)
    -> (!query, !cache {xopt.updates = 3}, !cache {xopt.updates = 4}) {
  %0:3 = xopt.unified_attention %q, %k, %v caches(%keys, %values)
      slots(%slots) pages(%table) starts(%starts) lengths(%lengths) window 6 softcap 2.0
      : !query, !key, !cache, !slots, !table, !starts, !lengths
  return %0#0, %0#1, %0#2 : !query, !cache, !cache
}
