import numpy as np
import pytest

from examples import lynx_hare, particle


def test_the_lynx_and_hare_fit_reaches_scipys(capsys):
    fitted, loss, disagreement = lynx_hare.main()
    np.testing.assert_allclose(fitted, [0.5402, 0.02717, 0.7964, 0.02369, 34.60, 5.845], rtol=3e-4)
    assert loss == pytest.approx(2.0187, abs=5e-5)
    assert disagreement < 1e-6
    assert "2.0187" in capsys.readouterr().out


@pytest.mark.parametrize("outer", ["forward", "reverse"])
@pytest.mark.parametrize("inner", ["forward", "reverse"])
def test_particle_gives_the_published_answer(outer, inner):
    assert float(particle.best_position(0.0, outer, inner)) == pytest.approx(
        0.2071918746486116, rel=1e-10
    )
