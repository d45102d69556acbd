import numpy as np


def test_values_print_as_under_mlirs_runtime(load, capfd):
    function = load("""func.func @f(%v: vector<2x2xf32>, %n: i8, %c: i1) {
      vector.print %v : vector<2x2xf32>
      vector.print str "100% "
      vector.print %n : i8 punctuation <comma>
      vector.print %c : i1
      return
    }""")["f"]
    function(np.array([[1, 0.1], [-2.5, 1e20]], np.float32), -3, True)
    assert capfd.readouterr().out == "( ( 1, 0.1 ), ( -2.5, 1e+20 ) )\n100% -3, 1\n"


def test_scans(load):
    function = load("""func.func @f(%v: vector<2x3xi32>, %rows: vector<2xi32>, %row: vector<3xi32>)
        -> (vector<2x3xi32>, vector<2xi32>, vector<2x3xi32>, vector<3xi32>) {
      %a:2 = vector.scan <add>, %v, %rows {inclusive = true, reduction_dim = 1 : i64}
          : vector<2x3xi32>, vector<2xi32>
      %b:2 = vector.scan <mul>, %v, %row {inclusive = false, reduction_dim = 0 : i64}
          : vector<2x3xi32>, vector<3xi32>
      return %a#0, %a#1, %b#0, %b#1 : vector<2x3xi32>, vector<2xi32>, vector<2x3xi32>, vector<3xi32>
    }""")["f"]
    v = np.arange(1, 7, dtype=np.int32).reshape(2, 3)
    found = [x.tolist() for x in function(v, v[:, 0].copy(), v[1])]
    assert found == [[[1, 3, 6], [4, 9, 15]], [6, 15], [[4, 5, 6], [4, 10, 18]], [4, 10, 18]]
