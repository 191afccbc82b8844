import pytest

from nsys_recipes import RecipeError
from nsys_recipes.common import scenarios
from nsys_recipes.common.scenarios import CLASS, HOST, KERNEL, ROLE, Factor, scenario


def test_changes_are_joined_by_commas_though_values_hold_some():
    text = "no-straggler=0-2,8, Micro_Batches=16,layers=3,4,kernel:a{1,2}=b=0.5,TP=0,gemm=.8,host=2"
    read = scenario(text)
    assert (read.text, read.fixed_ranks) == (text, (0, 1, 2, 8))
    assert (read.micro_batches, read.layers) == (16, (3, 4))
    assert read.factors == (
        Factor(KERNEL, ("a{1,2}=b",), 0.5),
        Factor(ROLE, ("tp",), 0),
        Factor(CLASS, ("gemm",), 0.8),
        Factor(HOST, (), 2),
    )


def test_a_set_up_as_users_spell_it():
    read = scenario("Schedule=ZBVZeroBubble, layout=TP2xPP4, recompute=none, chunks=2")
    assert (read.schedule, read.chunks, read.recomputes) == ("zbv", 2, False)
    assert read.layout == (("tp", 2), ("pp", 4))
    assert scenario("schedule=InterleavedZeroBubble").schedule == "interleaved-zero-bubble"


def test_other_is_the_role_unless_the_class_is_asked_for():
    assert [each.on for each in scenario("other=1,class:other=1").factors] == [ROLE, CLASS]


def test_what_findings_write_can_be_read():
    ranks = [0, 1, 2, *range(10, 40, 2)]
    assert scenario(scenarios.of_stragglers(ranks)).fixed_ranks == tuple(ranks)
    assert scenario(scenarios.of_layers([6, 4])).layers == (6, 4)
    assert scenario("Reduce_Once, overlap-gradients").fixes == ("reduce-once", "overlap-gradients")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("no-stragler=5", "Did you mean no-straggler"),
        ("no-straggler=five", "no ranks"),
        ("no-straggler=5-2", "no ranks"),
        ("micro-batches=0", "count from 1"),
        ("micro-batches=2.5", "count from 1"),
        ("micro-batches", "count from 1"),
        ("balance-stages=yes", "takes no value"),
        ("balance-stages,layers=2,2", "twice"),
        ("layers=2,0", "count for each stage"),
        ("schedule=zero-bubble", "one of 1f1b, gpipe"),
        ("chunks=0", "count from 1"),
        ("recompute=selective", "full or none"),
        ("layout=tp=2,pp=2", "as in layout=tp2-pp4-dp2"),
        ("layout=tp2,pp4", "by hyphens"),
        ("layout=pp2-pp4", "each role once"),
        ("layout=pp0", "each role once"),
        ("tp", "needs a factor"),
        ("gemm=0.5 pp=0.5", "Separate them by commas"),
        ("tp=-1", "needs a factor"),
        ("tp=nan", "needs a factor"),
        ("tp=50%", "needs a factor"),
        ("tp=0.5,tp=0.2", "twice"),
        ("kernel:(=0.5", "regular expression"),
    ],
)
def test_mistakes(text, words):
    with pytest.raises(RecipeError, match=words):
        scenario(text)
